"""The architectures. `w` maps names to weights, and each `*_shapes` function gives their shapes."""

from functools import partial

GPT2_LAYERS, GPT2_WIDTH, GPT2_WORDS = 6, 768, 50257  # distilgpt2
MINILM_LAYERS, MINILM_WIDTH, MINILM_WORDS = 6, 384, 30522  # all-MiniLM-L6-v2
HEADS = 12
RESNET_WIDTHS = 64, 128, 256, 512


def _with_bias(name, *shape, outputs):
    return {f"{name}.weight": shape, f"{name}.bias": (outputs,)}


def _norm_shapes(name, width):
    return {f"{name}.gain": (width,), f"{name}.bias": (width,)}


def _norm(xp, w, x, name):
    return xp.layer_norm(x, w[f"{name}.gain"], w[f"{name}.bias"])


def _heads(xp, x):
    return xp.swapaxes(x.reshape((x.shape[0], x.shape[1], HEADS, -1)), 1, 2)


# GPT-2


def gpt2_shapes(layers=GPT2_LAYERS):
    width = GPT2_WIDTH
    shapes = {"words": (GPT2_WORDS, width), "positions": (1024, width), **_norm_shapes("last", width)}
    for layer in range(layers):
        shapes |= _norm_shapes(f"{layer}.first", width) | _norm_shapes(f"{layer}.second", width)
        for name, m, n in [("qkv", 1, 3), ("mix", 1, 1), ("up", 1, 4), ("down", 4, 1)]:
            shapes |= _with_bias(f"{layer}.{name}", m * width, n * width, outputs=n * width)
    return shapes


def gpt2_layers(names):
    return sum(name.endswith(".qkv.weight") for name in names)


def _gpt2_logits(xp, w, x, attend):
    def linear(x, name):
        return xp.linear(x, w[f"{name}.weight"].T, w[f"{name}.bias"])

    for layer in range(gpt2_layers(w)):
        qkv = linear(_norm(xp, w, x, f"{layer}.first"), f"{layer}.qkv")
        q, k, v = (_heads(xp, qkv[:, :, j * GPT2_WIDTH : (j + 1) * GPT2_WIDTH]) for j in range(3))
        x = x + linear(xp.swapaxes(attend(layer, q, k, v), 1, 2).reshape(x.shape), f"{layer}.mix")
        x = x + linear(xp.gelu(linear(_norm(xp, w, x, f"{layer}.second"), f"{layer}.up"), tanh=True), f"{layer}.down")
    return _norm(xp, w, x, "last") @ w["words"].T


def gpt2(xp, w, ids):
    x = xp.embed(w["words"], ids) + w["positions"][: ids.shape[1]]
    return _gpt2_logits(xp, w, x, lambda _, q, k, v: xp.attention(q, k, v, causal=True))


def gpt2_loss(xp, w, ids):
    logits = xp.cast(gpt2(xp, w, ids[:, :-1]), "float32")
    return xp.cross_entropy(logits.reshape((-1, GPT2_WORDS)), ids[:, 1:].reshape((-1,)))


def gpt2_step(xp, w, token, position, caches):
    """Each row's next token, and the new caches."""
    written = []

    def attend(layer, q, k, v):
        pair = [xp.set_row(cache, position, x[:, :, 0]) for cache, x in zip(caches[2 * layer :], (k, v), strict=False)]
        written.extend(pair)
        return xp.attend_up_to(position, q, *pair)

    x = xp.embed(w["words"], token[:, None]) + w["positions"][position]
    return _gpt2_logits(xp, w, x, attend)[:, 0].argmax(1), written


# MiniLM


def minilm_shapes():
    width = MINILM_WIDTH
    shapes = {"words": (MINILM_WORDS, width), "positions": (512, width), **_norm_shapes("embedded", width)}
    for layer in range(MINILM_LAYERS):
        shapes |= _norm_shapes(f"{layer}.first", width) | _norm_shapes(f"{layer}.second", width)
        for name, m, n in [("q", 1, 1), ("k", 1, 1), ("v", 1, 1), ("mix", 1, 1), ("up", 4, 1), ("down", 1, 4)]:
            shapes |= _with_bias(f"{layer}.{name}", m * width, n * width, outputs=m * width)
    return shapes


def minilm(xp, w, ids, mask):
    def linear(x, name):
        return xp.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    x = _norm(xp, w, xp.embed(w["words"], ids) + w["positions"][: ids.shape[1]], "embedded")
    added = (mask[:, None, None, :] - 1) * 1e9
    for layer in range(MINILM_LAYERS):
        q, k, v = (_heads(xp, linear(x, f"{layer}.{name}")) for name in "qkv")
        mixed = xp.swapaxes(xp.attention(q, k, v, added=added), 1, 2).reshape(x.shape)
        x = _norm(xp, w, x + linear(mixed, f"{layer}.mix"), f"{layer}.first")
        x = _norm(xp, w, x + linear(xp.gelu(linear(x, f"{layer}.up"), tanh=False), f"{layer}.down"), f"{layer}.second")
    return (x * mask[:, :, None]).sum(1)


# Convolutional networks


def _resnet_blocks():
    for stage, width in enumerate(RESNET_WIDTHS):
        yield f"{stage}.0", RESNET_WIDTHS[max(stage - 1, 0)], width, 2 if stage else 1
        yield f"{stage}.1", width, width, 1


def resnet_shapes(training):
    units = [("stem", 3, RESNET_WIDTHS[0], 7)]
    for name, inputs, outputs, stride in _resnet_blocks():
        units += [(f"{name}.a", inputs, outputs, 3), (f"{name}.b", outputs, outputs, 3)]
        if stride == 2:
            units.append((f"{name}.skip", inputs, outputs, 1))
    return _unit_shapes(units, RESNET_WIDTHS[-1], training)


def _unit_shapes(units, features, training):
    shapes = _with_bias("classes", 1000, features, outputs=1000)
    for name, inputs, outputs, side in units:
        shapes |= {f"{name}.filters": (outputs, inputs, side, side), **_norm_shapes(name, outputs)}
        if not training:
            shapes |= {f"{name}.mean": (outputs,), f"{name}.variance": (outputs,)}
    return shapes


def _unit(xp, w, x, name, stride, pad):
    """Without stored means, it normalises by those of the batch."""
    parts = [w.get(f"{name}.{part}") for part in ("gain", "bias", "mean", "variance")]
    return xp.batch_norm(xp.conv(x, w[f"{name}.filters"], stride, pad), *parts)


def resnet(xp, w, x):
    """ResNet-18."""
    unit = partial(_unit, xp, w)
    x = xp.max_pool(xp.relu(unit(x, "stem", 2, 3)), 3, 2, 1)
    for name, _, _, stride in _resnet_blocks():
        y = unit(xp.relu(unit(x, f"{name}.a", stride, 1)), f"{name}.b", 1, 1)
        x = xp.relu(y + (unit(x, f"{name}.skip", 2, 0) if stride == 2 else x))
    return xp.linear(x.mean((2, 3)), w["classes.weight"], w["classes.bias"])


def resnet_loss(xp, w, x, labels):
    return xp.cross_entropy(resnet(xp, w, x), labels)


def _bottlenecks():
    inputs = RESNET_WIDTHS[0]
    for stage, (width, count) in enumerate(zip(RESNET_WIDTHS, (3, 4, 6, 3), strict=True)):
        for block in range(count):
            yield f"{stage}.{block}", inputs, width, 2 if stage and not block else 1
            inputs = 4 * width


def resnet50_shapes():
    units = [("stem", 3, RESNET_WIDTHS[0], 7)]
    for name, inputs, width, _ in _bottlenecks():
        units += [(f"{name}.a", inputs, width, 1), (f"{name}.b", width, width, 3), (f"{name}.c", width, 4 * width, 1)]
        if inputs != 4 * width:
            units.append((f"{name}.skip", inputs, 4 * width, 1))
    return _unit_shapes(units, 4 * RESNET_WIDTHS[-1], training=True)


def resnet50_loss(xp, w, x, labels):
    unit = partial(_unit, xp, w)
    x = xp.max_pool(xp.relu(unit(x, "stem", 2, 3)), 3, 2, 1)
    for name, inputs, width, stride in _bottlenecks():
        y = xp.relu(unit(xp.relu(unit(x, f"{name}.a", 1, 0)), f"{name}.b", stride, 1))
        x = xp.relu(unit(y, f"{name}.c", 1, 0) + (x if inputs == 4 * width else unit(x, f"{name}.skip", stride, 0)))
    logits = xp.linear(x.mean((2, 3)), w["classes.weight"], w["classes.bias"])
    return xp.cross_entropy(xp.cast(logits, "float32"), labels)


UNET_SHAPES = {"a": (16, 3, 3, 3), "b": (16, 16, 3, 3), "c": (32, 16, 3, 3), "d": (32, 32, 3, 3), "e": (16, 48, 3, 3)}


def unet(xp, w, x):
    def layer(x, name):
        return xp.relu(xp.conv(x, w[name], 1, 1))

    fine = layer(layer(x, "a"), "b")
    coarse = layer(layer(xp.max_pool(fine, 2, 2, 0), "c"), "d")
    return layer(xp.concatenate([xp.enlarge(coarse), fine], 1), "e")


def inverted_residual(xp, w, x):
    expanded = xp.relu6(xp.conv(x, w["expand"]))
    return xp.conv(xp.relu6(xp.conv(expanded, w["depthwise"], 2, 1, 144)), w["project"])


# A Gaussian process

FEATURES = 16
PROCESS_SHAPES = {"scales": (FEATURES,), "noise": ()}  # their logarithms


def gaussian_process(xp, w, x, y, dtype):
    """The negative log marginal likelihood for each point, less a constant, under a squared exponential kernel."""
    scaled = xp.cast(x * xp.exp(w["scales"]), dtype)
    squares = (xp.cast(scaled, "float32") ** 2).sum(1) / 2
    kernel = xp.exp(xp.cast(scaled @ scaled.T, "float32") - squares[:, None] - squares[None, :])
    factor = xp.cholesky(kernel + xp.exp(w["noise"]) * xp.eye(x.shape[0]))
    return (xp.solve_lower(factor, y) ** 2).mean() / 2 + xp.log(factor.diagonal()).mean()

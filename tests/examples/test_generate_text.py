"""The example's tokens against GPT-2 in NumPy, which has no cache and reads the whole text again for each token."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from tokenizers import Tokenizer

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate_text.py"))
PUBLISHED = os.environ.get("SYMGRAPH_TEST_MODEL")  # `make test-models` sets it, and so downloads a model


def reference(folder, text, count):
    config = json.loads((folder / "config.json").read_text())
    stored = load_file(folder / "model.safetensors")
    w = {name.removeprefix("transformer."): value.astype("float64") for name, value in stored.items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + config["layer_norm_epsilon"])
        return x * w[name + ".weight"] + w[name + ".bias"]

    def linear(x, name):
        return x @ w[name + ".weight"] + w[name + ".bias"]

    tokens = Tokenizer.from_file(folder / "tokenizer.json").compile().encode(text).ids
    new = []
    while len(new) < count and config["eos_token_id"] not in new:
        x = w["wte.weight"][tokens + new] + w["wpe.weight"][: len(tokens + new)]
        for h in (f"h.{layer}" for layer in range(config["n_layer"])):
            q, k, v = (
                linear(norm(x, h + ".ln_1"), h + ".attn.c_attn").reshape(len(x), 3, config["n_head"], -1).swapaxes(0, 1)
            )
            scores = np.einsum("ihd,jhd->hij", q, k) / np.sqrt(q.shape[-1])
            weights = softmax(np.where(np.tri(len(x)), scores, -np.inf), -1)
            x = x + linear(np.einsum("hij,jhd->ihd", weights, v).reshape(x.shape), h + ".attn.c_proj")
            u = linear(norm(x, h + ".ln_2"), h + ".mlp.c_fc")
            x = x + linear(u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))), h + ".mlp.c_proj")
        new.append(int(np.argmax(w["wte.weight"] @ norm(x[-1], "ln_f"))))
    return new


@pytest.fixture
def folder(tmp_path):
    """A small model with random weights, whose words are the numbers up to 49."""
    rng = np.random.default_rng(0)
    shapes = {"wte.weight": (50, 24), "wpe.weight": (90, 24), "ln_f.weight": (24,), "ln_f.bias": (24,)}
    for h in ("h.0", "h.1"):
        shapes |= {f"{h}.ln_{k}.{part}": (24,) for k in (1, 2) for part in ("weight", "bias")}
        for name, m, n in [
            ("attn.c_attn", 24, 72),
            ("attn.c_proj", 24, 24),
            ("mlp.c_fc", 24, 96),
            ("mlp.c_proj", 96, 24),
        ]:
            shapes |= {f"{h}.{name}.weight": (m, n), f"{h}.{name}.bias": (n,)}
    scales = {name: 0.05 if name.endswith("bias") else 0.7 for name in shapes}
    save_file(
        {name: rng.normal(0, scales[name], shape).astype("float32") for name, shape in shapes.items()},
        tmp_path / "model.safetensors",
    )
    sizes = dict(n_head=3, n_embd=24, n_layer=2, n_positions=90)
    (tmp_path / "config.json").write_text(
        json.dumps(dict(sizes, model_type="gpt2", layer_norm_epsilon=1e-5, eos_token_id=50))
    )
    words = dict(type="WordLevel", vocab={str(k): k for k in range(50)}, unk_token="0")
    parts = dict(version="1.0", model=words, pre_tokenizer=dict(type="Whitespace"), added_tokens=[])
    (tmp_path / "tokenizer.json").write_text(json.dumps(parts))
    return tmp_path


def test_a_model_in_a_folder(folder):
    text = " ".join(map(str, range(37)))
    expected = reference(folder, text, 40)
    assert len(set(expected)) > 5
    assert EXAMPLE["main"](text, folder, 40) == (expected, " ".join(map(str, expected)))


def test_it_stops_at_the_end_of_the_text(folder):
    endless = reference(folder, "7", 12)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": endless[5]}))
    assert EXAMPLE["main"]("7", folder, 80)[0] == endless[: endless.index(endless[5]) + 1]


def test_what_it_cannot_do_is_refused(folder):
    with pytest.raises(ValueError, match="room for 1 to 88 tokens, not 89"):
        EXAMPLE["main"]("1 2", folder, 89)
    (folder / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        EXAMPLE["main"]("1 2", folder, 5)


@pytest.mark.skipif(not PUBLISHED, reason="it downloads a model: run `make test-models`")
def test_a_published_model():
    text = "Theano was a library that let you define and evaluate mathematical expressions. Its users"
    assert EXAMPLE["main"](text, PUBLISHED, 24)[0] == reference(EXAMPLE["find"](PUBLISHED), text, 24)

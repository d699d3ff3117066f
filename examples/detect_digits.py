"""Train a small YOLO detector to find and name handwritten digits in scenes. Needs scikit-learn and Pillow."""

import time

import numpy as np
from digit_tools import Layers, adam, parse_options, split_digits
from PIL import Image, ImageDraw

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import vision

SIDE, CELLS, CLASSES = 48, 6, 10  # a scene is SIDE pixels square, and the network's grid CELLS
MOST_DIGITS, BATCH = 4, 16
ANCHORS = np.array([(9, 13), (13, 18)]) / SIDE


def glyph(image, rng):
    """A digit, cropped to its ink and enlarged at random."""
    image = image[np.ix_(image.max(1) > 0.2, image.max(0) > 0.2)]
    height, width = np.rint(np.multiply(image.shape, rng.uniform(1.4, 2.4) * rng.uniform(0.9, 1.1, 2))).astype(int)
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def make_scenes(digits, count, rng):
    """Noisy images with up to MOST_DIGITS digits that do not overlap, and their truth, padded with rows of zeros."""
    images, labels = digits
    scenes = 0.2 * rng.random((count, 1, SIDE, SIDE), "float32")
    truth = np.zeros((count, MOST_DIGITS, 4 + CLASSES), "float32")
    for n in range(count):
        covered = np.zeros((SIDE, SIDE), bool)
        for t, chosen in enumerate(rng.integers(len(images), size=MOST_DIGITS)):
            ink = glyph(images[chosen], rng)
            (height, width), (top, left) = ink.shape, rng.integers(SIDE + 1 - np.array(ink.shape))
            area = np.s_[top : top + height, left : left + width]
            if not covered[area].any():
                covered[area] = True
                scenes[n, 0][area] += ink
                truth[n, t, :4] = np.array([left, top, width, height]) / SIDE
                truth[n, t, 4 + labels[chosen]] = 1
    return scenes, truth


def network(scenes, layers):
    x = scenes - np.float32(0.2)
    for sizes in (1, 16, 5, 2), (16, 32, 3, 2), (32, 32, 3, 1), (32, 64, 3, 2), (64, 64, 3, 1):
        x = T.nnet.relu(layers.conv(x, *sizes), np.float32(0.1))
    # Shifts are fractions of the whole image, so the network gives them in cells.
    units = np.float32(([1 / CELLS] * 2 + [1] * (3 + CLASSES)) * len(ANCHORS))
    return vision.yolo_activation(layers.conv(x, 64, len(units), 1, gain=0.1) * units[:, None, None], ANCHORS)


def build(steps, rng):
    """A function that takes a training step, and one that gives detections."""
    scenes, truth, layers = T.ftensor4("scenes"), T.ftensor3("truth"), Layers(rng)
    pred = network(scenes, layers)
    _, coord, cls, obj = vision.yolo_cost(pred, truth, ANCHORS, l_obj=1, l_noobj=10)
    cost = 10 * coord + cls + 10 * obj
    train = sg.function([scenes, truth], cost, updates=adam(cost, layers.parameters, 6e-3, steps))

    boxes, objectness, chances = vision.yolo_decode(pred, ANCHORS)
    kept = vision.non_max_suppression(boxes, objectness * chances.max(2), MOST_DIGITS, max_iou=0.2, min_score=0.1)
    chosen = T.arange(scenes.shape[0])[:, None], kept
    return train, sg.function([scenes], [boxes[chosen], T.switch(kept >= 0, chances.argmax(2)[chosen], -1)])


def score(boxes, labels, truth):
    """Recall and precision. A digit is found by a box of its class with an IoU of 0.5 or more."""
    corners = np.concatenate([truth[..., :2], truth[..., :2] + truth[..., 2:4]], axis=2)
    overlaps = vision.box_iou(corners, boxes).eval()
    found = ((overlaps >= 0.5) & (truth[..., 4:].argmax(2)[:, :, None] == labels[:, None])).any(2).sum()
    return found / (truth[..., 2] > 0).sum(), found / max((labels >= 0).sum(), 1)


def draw(scenes, boxes, labels, columns=5, rows=2, zoom=3):
    size = SIDE * zoom
    sheet = Image.new("RGB", (columns * (size + 4) - 4, rows * (size + 4) - 4), "white")
    for n in range(columns * rows):
        grey = np.uint8(255 * scenes[n, 0].clip(0, 1))
        tile = Image.fromarray(grey).resize((size, size), Image.Resampling.NEAREST).convert("RGB")
        pen = ImageDraw.Draw(tile)
        for box, label in zip(boxes[n] * size, labels[n], strict=True):
            if label >= 0:
                left, top = np.maximum(box[:2], 0)
                pen.rectangle(box.tolist(), outline="orange")
                pen.rectangle([left, top, left + 8, top + 11], fill="orange")
                pen.text((left + 2, top), str(label), fill="black")
        sheet.paste(tile, (n % columns * (size + 4), n // columns * (size + 4)))
    return sheet.quantize(32)


def main():
    options, rng = parse_options(__doc__, 1200, "detections.png"), np.random.default_rng(0)
    began, (seen, unseen) = time.perf_counter(), split_digits(rng)
    train, detect = build(options.steps, rng)
    for step in range(1, options.steps + 1):
        cost = train(*make_scenes(seen, BATCH, rng))
        if step % 200 == 0:
            print(f"Step {step}: cost {cost:.3f} after {time.perf_counter() - began:.0f} s", flush=True)

    scenes, truth = make_scenes(unseen, 500, rng)
    boxes, labels = detect(scenes)
    print("On {} scenes of unseen digits: recall {:.3f}, precision {:.3f}".format(500, *score(boxes, labels, truth)))
    draw(scenes, boxes, labels).save(options.picture)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()

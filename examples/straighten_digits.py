"""Learn to straighten distorted digits with a spatial transformer. Needs scikit-learn and Pillow.

The network is never told a distortion. It learns from the difference between its warped image and the upright digit,
through the gradient of the sampler.
"""

import numpy as np
from digit_tools import Layers, adam, parse_options, split_digits
from PIL import Image

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import vision

DIGIT, SIDE, BATCH = 8, 20, 64  # the sides of an upright digit and of a distorted one


def distortions(count, rng):
    """Affine maps that turn a digit by up to 45 degrees, shrink it and move it."""
    angle, zoom = rng.uniform(-np.pi / 4, np.pi / 4, count), rng.uniform(1.5, 2, count)
    cos, sin, (across, down) = zoom * np.cos(angle), zoom * np.sin(angle), rng.uniform(-0.4, 0.4, (2, count))
    return np.stack([cos, -sin, across, sin, cos, down], axis=1).reshape(count, 2, 3).astype("float32")


def tilt(maps):
    """The mean angle, in degrees, by which affine maps turn."""
    return np.degrees(np.abs(np.arctan2(maps[:, 1, 0] - maps[:, 0, 1], maps[:, 0, 0] + maps[:, 1, 1]))).mean()


def build(steps, rng):
    """A function that takes a training step, and one that gives the distorted and straightened images and theta."""
    upright, distortion, layers = T.ftensor4("upright"), T.ftensor3("distortion"), Layers(rng)
    distorted = vision.spatial_transformer(upright, distortion, (SIDE, SIDE))

    hidden = T.nnet.relu(layers.dense(distorted.flatten(2), SIDE * SIDE, 128))
    hidden = T.nnet.relu(layers.dense(hidden, 128, 128))
    theta = layers.dense(hidden, 128, 6, gain=0) + np.float32([0.6, 0, 0, 0, 0.6, 0])  # at first, a central crop
    straightened = vision.spatial_transformer(distorted, theta, (DIGIT, DIGIT))

    cost, inputs = T.mean((straightened - upright) ** 2), [upright, distortion]
    train = sg.function(inputs, cost, updates=adam(cost, layers.parameters, 2e-3, steps))
    return train, sg.function(inputs, [distorted, straightened, theta.reshape((-1, 2, 3))])


def draw(*rows, columns=16, size=40):
    sheet = Image.new("L", (columns * (size + 2) - 2, len(rows) * (size + 2) - 2), "white")
    for row, column in np.ndindex(len(rows), columns):
        tile = Image.fromarray(np.uint8(15 * rows[row][column, 0].clip(0, 1)) * 17)
        sheet.paste(tile.resize((size, size), Image.Resampling.NEAREST), (column * (size + 2), row * (size + 2)))
    return sheet


def main():
    options, rng = parse_options(__doc__, 4000, "straightened.png"), np.random.default_rng(0)
    seen, unseen = (images[:, None] for images, _ in split_digits(rng))
    train, straighten = build(options.steps, rng)
    for step in range(1, options.steps + 1):
        cost = train(seen[rng.integers(len(seen), size=BATCH)], distortions(BATCH, rng))
        if step % 1000 == 0:
            print(f"Step {step}: cost {cost:.4f}", flush=True)

    applied = distortions(len(unseen), rng)
    distorted, straightened, theta = straighten(unseen, applied)
    remaining = applied[:, :, :2] @ theta[:, :, :2]
    print(f"Mean tilt of unseen digits, in degrees: before {tilt(applied):.1f}, after {tilt(remaining):.1f}")
    draw(distorted, straightened, unseen).save(options.picture)
    print(f"Saved {options.picture}: distorted, straightened and original")


if __name__ == "__main__":
    main()

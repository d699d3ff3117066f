"""The spatial pooler of hierarchical temporal memory (HTM), and a scalar encoder, written as graphs.

The pooler turns any pattern of bits into a sparse one, and learns to give similar inputs similar outputs.

    python -m examples.spatial_pooler [DEVICE]
"""

import math
import sys

import numpy as np

import symgraph as sg
import symgraph.tensor as T

SETTINGS = "permanence_inc permanence_dec connected_permanence active_threshold global_density boost_factor".split()
TENSORS = "connections", "permanences", "average_activity"


def scalar_encoder(left=0.0, right=1.0, cells=32, active_cells=4):
    """A function from a number to `cells` bits, with a run of `active_cells` whose position follows the number."""
    if not (left < right and 0 < active_cells <= cells):
        raise ValueError(f"Need left < right and 0 < active_cells <= cells; got {left, right, active_cells, cells}.")
    value, left, right = T.fscalar("value"), np.float32(left), np.float32(right)
    start = T.floor(np.float32(cells - active_cells) * ((T.clip(value, left, right) - left) / (right - left)))
    position = T.arange(cells)
    return sg.function([value], (position >= start) & (position < start + active_cells), allow_input_downcast=True)


class SpatialPooler:
    """Each output cell has synapses to a random part of the input.

    The attributes in SETTINGS may be changed at any time. `context` is "cpu" or the name of a context.
    """

    def __init__(
        self,
        input_shape,
        output_shape,
        potential_pool_pct=0.75,
        seed=42,
        global_density=0.15,
        boost_factor=0.0,
        context="cpu",
    ):
        if not (0 < potential_pool_pct <= 1 and 0 < global_density <= 1):
            raise ValueError(f"The pool and the density are fractions, not {potential_pool_pct} and {global_density}.")
        rng, inputs = np.random.default_rng(seed), math.prod(input_shape)
        shape = (*output_shape, max(1, int(potential_pool_pct * inputs)))
        pools = [np.sort(rng.choice(inputs, shape[-1], replace=False)) for _ in range(math.prod(output_shape))]
        self.context = context
        self.load_state(
            {
                "input_shape": input_shape,
                "output_shape": output_shape,
                "connections": np.reshape(pools, shape),
                "permanences": rng.normal(0.11, 1, shape).clip(0, 1),
                "average_activity": np.full(output_shape, global_density),
                "permanence_inc": 0.1,
                "permanence_dec": 0.1,
                "connected_permanence": 0.21,
                "active_threshold": 5,
                "global_density": global_density,
                "boost_factor": boost_factor,
            }
        )

    def compute(self, x):
        """Which cells the input turns on. This changes no state."""
        winners = max(1, int(self.global_density * math.prod(self.output_shape)))
        return self._compute(checked(x, self.input_shape), winners, *self._settings())

    def learn(self, x, y):
        """Move the synapses of the cells that are on in `y` towards the input `x`."""
        self._learn(checked(x, self.input_shape), checked(y, self.output_shape), *self._settings())

    def states(self):
        """Everything about the pooler, as copies on the host. `np.savez(path, **pooler.states())` saves it."""
        plain = {name: getattr(self, name) for name in ("input_shape", "output_shape", *SETTINGS)}
        return plain | {name: getattr(self, name).get_value() for name in TENSORS}

    def load_state(self, states):
        """Become the pooler that `states` describes, in this one's own context."""
        shapes = [tuple(map(int, states[name])) for name in ("input_shape", "output_shape")]
        settings = {name: float(states[name]) for name in SETTINGS}
        tensors = {
            name: sg.shared(np.array(states[name], dtype), name, target=self.context)
            for name, dtype in zip(TENSORS, ("int32", "float32", "float32"), strict=True)
        }
        self.input_shape, self.output_shape = shapes
        vars(self).update(settings | tensors)
        device = "cpu" if self.context == "cpu" else sg.gpu.get_context(self.context).name
        with sg.change_flags(device=device):  # whatever the default device is
            self._compile()

    def to(self, context):
        """A copy of the pooler in another context. This one is unchanged."""
        copy = object.__new__(type(self))
        copy.context = context
        copy.load_state(self.states())
        return copy

    def _settings(self):
        return [np.float32(getattr(self, name)) for name in SETTINGS]

    def _compile(self):
        x = T.TensorType("bool", [False] * len(self.input_shape))("x")
        y = T.TensorType("bool", [False] * len(self.output_shape))("y")
        winners = T.lscalar("winners")
        inc, dec, connected, threshold, density, boost = settings = [T.fscalar(name) for name in SETTINGS]
        input_on = x.flatten()[self.connections]

        score = (input_on & (self.permanences > connected)).sum(axis=-1, dtype="int32").astype("float32")
        score = T.switch(score < threshold, 0, score)
        score = T.floor(score * T.exp(boost * (density - self.average_activity)))
        least = T.topk(score.flatten(), winners).min()
        self._compute = sg.function([x, winners, *settings], (score > 0) & (score >= least), on_unused_input="ignore")

        moved = T.clip(self.permanences + T.switch(input_on, inc, -dec), 0, 1)
        average = np.float32(0.9) * self.average_activity + np.float32(0.1) * y
        updates = {
            self.permanences: T.switch(T.shape_padright(y), moved, self.permanences),
            self.average_activity: T.switch(boost, average, self.average_activity),
        }
        self._learn = sg.function([x, y, *settings], updates=updates, on_unused_input="ignore")


def checked(bits, shape):
    if np.shape(bits) != shape:
        raise ValueError(f"Expected bits of shape {shape}, not {np.shape(bits)}.")
    return np.asarray(bits, bool)


def train(pooler, encode, steps, seed=0):
    for value in np.random.default_rng(seed).uniform(0, 1, steps):
        x = encode(value)
        pooler.learn(x, pooler.compute(x))


def main(device="cpu"):
    encode, pooler = scalar_encoder(cells=128, active_cells=24), SpatialPooler([128], [256], global_density=0.1)
    if device != "cpu":
        sg.gpu.init_dev(device, "pooler")
        pooler = pooler.to("pooler")
    train(pooler, encode, 1000)
    middle = pooler.compute(encode(0.5))
    print("value  cells shared with 0.5")
    for value in np.linspace(0.3, 0.7, 11):
        shared = int((pooler.compute(encode(value)) & middle).sum())
        print(f"{value:5.2f}  {shared:3} {'#' * shared}")


if __name__ == "__main__":
    main(*sys.argv[1:])

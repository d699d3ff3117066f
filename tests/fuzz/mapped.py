"""Random programs under `vmap`, against a Python loop of the reference linker. Run as a script:

python -m tests.fuzz.mapped FIRST COUNT
"""

import random
import sys

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.walk import substitute
from tests.fuzz.programs import Program

EXAMPLES = 3


def check_mapped(rng):
    """Smooth programs only, since rounding decides the others' comparisons. Returns whether this was one."""
    program = Program(rng)
    floats = [v for v in program.inputs if v.array.dtype == "float64" and not v.is_shared]
    last = T.as_tensor_variable(program.values[-1].variable)
    if not (program.smooth and floats) or program.special:
        return False
    passed = [v for v in program.inputs if not v.is_shared]
    mapped = [rng.choice(floats), *(v for v in passed if rng.random() < 0.5)]
    inputs = [v.variable for v in passed]
    outputs = [last, *sg.grad(T.sin(last).sum(), [v.variable for v in floats], disconnected_inputs="ignore")]
    examples = [
        [v.array * (1 - k / 1024) if v in mapped and v in floats else v.array for v in passed] for k in range(EXAMPLES)
    ]
    one = sg.function(inputs, outputs, sg.Mode("py", "fast_run"), on_unused_input="ignore")
    wanted = [np.stack(parts) for parts in zip(*[one(*example) for example in examples], strict=True)]

    axes = [rng.randint(0, v.array.ndim) if v in mapped else None for v in passed]
    values, arguments = [], []
    for x, axis, column in zip(inputs, axes, zip(*examples, strict=True), strict=True):
        values.append(column[0] if axis is None else np.stack(column, axis))
        pattern = list(x.broadcastable)
        if axis is not None:
            pattern.insert(axis, False)
        arguments.append(T.tensor(x.dtype, pattern))
    results = sg.vmap(lambda *xs: substitute(outputs, dict(zip(inputs, xs, strict=True))), axes)(*arguments)
    for got, want in zip(sg.function(arguments, results, on_unused_input="ignore")(*values), wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-7 * np.abs(want).max(initial=1))
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failed = []
    checked = 0
    for seed in range(first, first + count):
        try:
            checked += check_mapped(random.Random(seed))
        except Exception as error:
            failed.append(seed)
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    print(f"{checked} programs agreed, and {len(failed)} did not.")
    sys.exit(bool(failed))

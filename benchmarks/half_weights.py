"""Time `x @ w.astype("float32")` with half weights, as a share of the time with float32 ones."""

import timeit

import numpy as np

import symgraph as sg
import symgraph.tensor as T

SIZE, ROWS = 4096, (1, 2, 4, 8, 16, 64, 256)


def seconds(dtype, is_transposed, weights):
    """For each number of rows."""
    x, w = T.fmatrix(), T.matrix(dtype=dtype)
    f = sg.function([x, w], x @ (w.T if is_transposed else w).astype("float32"))
    stored = weights.astype(dtype)
    batches = [weights[:rows] for rows in ROWS]
    return np.array([min(timeit.repeat(lambda x=x: f(x, stored), number=1, repeat=12)) for x in batches])


def main():
    weights = np.random.default_rng(0).standard_normal((SIZE, SIZE), "float32")
    print("| Rows |", " | ".join(map(str, ROWS)), "|")
    print("|---" * (1 + len(ROWS)) + "|")
    for is_transposed in (False, True):
        single = seconds("float32", is_transposed, weights)
        for dtype in ("float16", "bfloat16"):
            shares = seconds(dtype, is_transposed, weights) / single
            print(f"| {dtype}{', transposed' * is_transposed} |", " | ".join(f"{share:.2f}" for share in shares), "|")


if __name__ == "__main__":
    main()

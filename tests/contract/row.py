"""A row of the contract. Each `rows_*.py` beside this file lists some in `ROWS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable  # variables -> a variable, or a list of them
    reference: Callable  # arrays -> the same, from NumPy or SciPy
    inputs: Sequence  # sample arrays
    gradients: int = 2  # the order to which the gradient of every float input is checked
    empty: Sequence | None = None  # inputs with an empty axis, if the op takes any
    special_values: bool = True  # NaN and infinity give what the reference gives
    rtol: float | None = None
    repeated_rows: bool = True  # the results are determined, even if all the rows of each float input are the same
    quick_gradients: int = 1  # the order that a quick run checks on OpenCL, whose compilers are slow

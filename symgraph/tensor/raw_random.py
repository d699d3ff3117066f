"""Host random draws with an explicit state."""

from symgraph.ops.rng.host import (
    RandomFunction,
    RandomStateType,
    binomial,
    choice,
    multinomial,
    normal,
    permutation,
    poisson,
    random_integers,
    random_state_type,
    uniform,
)

__all__ = [
    "RandomFunction", "RandomStateType", "binomial", "choice", "multinomial", "normal", "permutation", "poisson",
    "random_integers", "random_state_type", "uniform",
]  # fmt: skip

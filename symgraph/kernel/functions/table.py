"""Which opcodes the printers write out as our own functions. They find any other in the device's C library."""

from __future__ import annotations

from symgraph.kernel.expr import call, fma
from symgraph.kernel.functions import (
    bessel,
    division,
    elementary,
    error,
    gamma,
    hyperbolic,
    incomplete,
    powers,
    real_order,
    trigonometry,
)
from symgraph.kernel.functions.philox import philox
from symgraph.kernel.functions.stepwise import Function

_EVERYWHERE: dict[str, Function] = {
    "floordiv": division.floordiv,
    "mod": division.mod,
    "ipow": powers.integer_power,
    "philox": philox,
    "erf": error.erf,
    "erfc": error.erfc,
    "erfcx": error.erfcx,
    "erfinv": error.erfinv,
    "erfcinv": error.erfcinv,
    "ndtr": error.ndtr,
    "log_ndtr": error.log_ndtr,
    "normal_density": error.normal_density,
    "log_ndtr_slope": error.log_ndtr_slope,
    "gammaln": gamma.gammaln,
    "betaln": gamma.betaln,
    "psi": gamma.psi,
    "psi_gap": gamma.psi_gap,
    "tri_gamma": gamma.tri_gamma,
    "polygamma": gamma.polygamma,
    "gammainc": incomplete.incomplete_gamma(),
    "gammaincc": incomplete.incomplete_gamma(upper=True),
    "gamma_density": incomplete.gamma_density,
    **{f"gammainc_{by}": incomplete.incomplete_gamma(by) for by in ("a", "aa")},
    "betainc": incomplete.incomplete_beta(),
    "betaincc": incomplete.incomplete_beta(upper=True),
    "beta_density": incomplete.beta_density,
    **{f"betainc_{by}": incomplete.incomplete_beta(by) for by in ("a", "b", "aa", "ab", "bb")},
    "i0": bessel.i0,
    "i1": bessel.i1,
    "i0e": bessel.i0e,
    "i1e": bessel.i1e,
    "bessel_gap": bessel.bessel_gap,
    "j0": bessel.j0,
    "j1": bessel.j1,
    "iv": real_order.iv,
    "jv": real_order.jv,
}

ON_GPUS: dict[str, Function] = {
    **_EVERYWHERE,
    "fused": fma,
    "decay": lambda x: call("exp", x),
    "gamma": lambda x: call("tgamma", x),
}

# A CPU's C library takes one element at a time. A function that calls its own opcode and dtype gets the library's.
ON_CPUS: dict[str, Function] = {
    **_EVERYWHERE,
    "exp": elementary.exp,
    "exp2": elementary.exp2,
    "decay": elementary.decay,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log2": elementary.log2,
    "log10": elementary.log10,
    "log1p": elementary.log1p,
    "hypot": elementary.hypot,
    "round": elementary.round_away,
    "pow": powers.power,
    "cbrt": powers.cbrt,
    "fmod": division.fmod,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "gamma": gamma.gamma,
}

# What a CPU has an instruction for, but only on one number. Both ways give the same result.
ON_VECTORS: dict[str, Function] = {**ON_CPUS, "floordiv": division.vector_floordiv, "mod": division.vector_mod}

"""`sample`: `pm.sample` with nothing for Numba to compile. PyMC and nutpie load on its first call."""

from __future__ import annotations

import logging
import operator
from typing import TYPE_CHECKING, Any

import pytensor
from pytensor.compile.mode import get_mode

from symgraph.pytensor.linker import MODE
from symgraph.pytensor.versions import importing

if TYPE_CHECKING:
    from pymc import Model
    from xarray import DataTree

# With any other value for one of these, `pm.sample` too leaves nutpie for its own samplers.
_FOR_NUTPIE = {"step": None, "init": "auto", "trace": None, "callback": None, "return_inferencedata": True}
# These have no effect on nutpie there either.
_IGNORED = ("jitter_max_retries", "n_init", "compute_convergence_checks", "keep_warning_stat", "mp_ctx")

_log = logging.getLogger("pymc")


def sample(model: Model | int | None = None, draws: int = 1000, **options: Any) -> DataTree:
    """Draw from the posterior of `model`, or of that of the enclosing `with` block. The options are `pm.sample`'s.

    It runs nutpie's NUTS, whose chains are threads that call native code without the GIL. Where `pm.sample` would use
    PyMC's own samplers, as for discrete variables, so does this, in the mode "SYMGRAPH".
    """
    with importing("pymc", "nutpie"):
        import pymc as pm

        from symgraph.pytensor import nuts

        if hasattr(model, "__index__"):  # as in `pm.sample(500)`
            model, draws = None, operator.index(model)  # type: ignore[arg-type]
        model = pm.modelcontext(model)
        compile_kwargs = dict(options.pop("compile_kwargs", None) or {})
        modes = options.pop("backend", None), compile_kwargs.pop("mode", None)
        sampler = options.pop("nuts_sampler", None)
        if any(get_mode(mode) is not MODE for mode in modes if mode is not None):
            raise ValueError("sample: the back end is symgraph. For another backend or mode, use pm.sample.")
        if sampler not in (None, "nutpie", "pymc"):
            raise ValueError(f"sample: nuts_sampler must be 'nutpie' or 'pymc', not {sampler!r}.")

        obstacle = "nuts_sampler is 'pymc'" if sampler == "pymc" else _obstacle(model, options)
        if obstacle is None:
            kept = {name: value for name, value in options.items() if name not in (*_FOR_NUTPIE, *_IGNORED)}
            try:
                return nuts.sample(model, draws, compile_kwargs=compile_kwargs, **kept)
            except nuts.NoGradient:
                obstacle = "the log density has no gradient"
        if sampler == "nutpie":
            raise ValueError(f"sample: nutpie cannot be used, since {obstacle}.")
        if not options.get("quiet"):
            _log.info(f"Using PyMC's own samplers, since {obstacle}.")
        with pytensor.config.change_flags(mode=MODE):  # the function that records draws takes the default mode
            compile_kwargs = compile_kwargs | {"mode": MODE}
            return pm.sample(draws, model=model, nuts_sampler="pymc", compile_kwargs=compile_kwargs, **options)


def _obstacle(model: Model, options: dict[str, Any]) -> str | None:
    """Why nutpie cannot do the work."""
    if not model.free_RVs:
        return "the model has no free variables"
    if discrete := model.discrete_value_vars:
        return f"some variables are discrete ({', '.join(x.name for x in discrete)})"
    for name, usual in _FOR_NUTPIE.items():
        if options.get(name, usual) != usual:
            return f"`{name}` was given"
    if not isinstance(options.get("initvals") or {}, dict):
        return "each chain has its own `initvals`"
    return None

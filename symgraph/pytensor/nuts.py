"""Run nutpie on a model, and give the result the form that `pm.sample` does."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import nutpie
import pymc as pm
import pytensor
from pymc.backends.arviz import patch_nutpie_idata
from pymc.progress_bar import NutpieProgressBarManager
from pymc.sampling.parallel import _cpu_count
from pymc.util import RandomState, get_random_generator
from xarray import DataTree

from symgraph.collector import garbage_set_aside
from symgraph.config import change_flags
from symgraph.device.cpu.runtime import runtime, wanted_threads
from symgraph.pytensor.linker import MODE
from symgraph.pytensor.posterior import NoGradient as NoGradient
from symgraph.pytensor.posterior import compile_model

MOST_CORES = 4  # unless the caller says otherwise

_log = logging.getLogger("pymc")


def sample(
    model: pm.Model,
    draws: int,
    *,
    compile_kwargs: Mapping[str, Any],
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    blas_cores: int | str | None = "auto",
    random_seed: RandomState = None,
    progressbar: bool | str = True,
    progressbar_theme: object = None,
    quiet: bool = False,
    var_names: Sequence[str] | None = None,
    initvals: Mapping[Any, Any] | None = None,
    discard_tuned_samples: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    target_accept: float | None = None,
    nuts: Mapping[str, Any] | None = None,
    nuts_sampler_kwargs: Mapping[str, Any] | None = None,
) -> DataTree:
    cores = cores or min(MOST_CORES, _cpu_count())
    chains = chains or max(2, cores)
    cores = min(cores, chains)
    settings = _settings({**(nuts_sampler_kwargs or {}), **(nuts or {})}, target_accept)
    extras = dict(idata_kwargs or {})
    settings["store_unconstrained"] = extras.pop("include_transformed", False)
    log_likelihood = extras.pop("log_likelihood", False)
    if extras:
        _log.warning(f"nutpie ignores {', '.join(extras)} in idata_kwargs.")
    seed = get_random_generator(random_seed).spawn(1)[0].integers(2**30)

    # Chains that have a core each gain nothing from sharing out their kernels.
    threads = max(1, (blas_cores if isinstance(blas_cores, int) else wanted_threads()) // cores)
    with _with_threads(threads):
        with pytensor.config.change_flags(mode=MODE):
            compiled = compile_model(model, var_names, int(seed), **{"initial_points": initvals, **compile_kwargs})
        if not quiet:
            _log.info(f"NUTS[nutpie, symgraph]: {model.free_RVs}")
        bars = NutpieProgressBarManager(
            chains=chains, draws=draws, progressbar=not quiet and progressbar, progressbar_theme=progressbar_theme
        )
        began = time.time()
        try:
            with garbage_set_aside(), bars:
                trace = nutpie.sample(
                    compiled,
                    draws=draws,
                    tune=1 if tune == 0 else tune,  # nutpie cannot do without
                    chains=chains,
                    cores=cores,
                    seed=int(seed),
                    save_warmup=not discard_tuned_samples,
                    progress_bar=False,
                    progress_callback=bars.update,
                    **settings,
                )
        except RuntimeError:  # native code gives only a status, so look for an error that says more
            start = compiled.initial_point_func(0)
            compiled.logp_func(start)
            compiled.expand_func(start)
            with pytensor.config.change_flags(mode=MODE):
                model.check_start_vals(pm.initial_point.make_initial_point_fn(model=model, overrides=initvals)(0))
            raise
    patch_nutpie_idata(trace, model, sampling_time=time.time() - began)
    if log_likelihood:
        names = None if log_likelihood is True else log_likelihood
        pm.compute_log_likelihood(trace, var_names=names, model=model, progressbar=False, compile_kwargs={"mode": MODE})
    return trace


@contextmanager
def _with_threads(count: int) -> Iterator[None]:
    try:
        with change_flags(threads=count):
            yield
    finally:
        runtime().threads()  # or the pool would stay small until something else is compiled


def _settings(settings: dict[str, Any], target_accept: float | None) -> dict[str, Any]:
    """The options for NUTS, by nutpie's names."""
    if target_accept is not None:
        if "target_accept" in settings:
            raise ValueError("sample: target_accept was given both by itself and in `nuts`.")
        settings["target_accept"] = target_accept
    if not 0 < settings.get("target_accept", 0.5) < 1:
        raise ValueError(f"sample: target_accept must be between 0 and 1, not {settings['target_accept']}.")
    if "max_treedepth" in settings:
        settings["maxdepth"] = settings.pop("max_treedepth")
    return settings

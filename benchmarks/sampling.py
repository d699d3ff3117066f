"""Seconds from a PyMC model to its draws, with cold caches: `symgraph.pytensor.sample` beside the default `pm.sample`.

Each run has a process of its own. Imports are not timed. The exit status is 1 if the posterior means disagree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

MOST_ERRORS = 4.5  # Monte Carlo standard errors between two means, of which a model has some hundreds


def radon():
    """919 homes in 85 counties, whose intercepts and slopes vary. The data are simulated."""
    import pymc as pm

    rng = np.random.default_rng(1)
    county = rng.integers(85, size=919)
    floor = rng.binomial(1, 0.2, 919).astype(float)
    uranium = rng.normal(0, 0.4, 85)
    level = rng.normal(1.5 + 0.7 * uranium, 0.2)[county] + rng.normal(-0.6, 0.2, 85)[county] * floor
    with pm.Model(coords={"county": range(85)}) as model:
        county = pm.Data("county_index", county)
        g = pm.Normal("g", 0, 5, shape=2)
        a = g[0] + g[1] * uranium + pm.Exponential("sd_a", 1) * pm.Normal("z_a", dims="county")
        b = pm.Normal("slope", 0, 5) + pm.Exponential("sd_b", 1) * pm.Normal("z_b", dims="county")
        mean = a[county] + b[county] * pm.Data("floor", floor)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(level, 0.7))
    return model


def measure(side, draws):
    import arviz
    import nutpie  # noqa: F401  # both sides would import it as they run
    import pymc as pm

    if side == "symgraph":
        from symgraph.pytensor import sample
    else:
        import pytensor.link.numba.dispatch  # noqa: F401

        sample = pm.sample
    model = radon()
    seed = 1 if side == "symgraph" else 2  # so that their errors are independent
    began = time.perf_counter(), time.process_time()
    trace = sample(model=model, draws=draws, tune=1000, chains=2, random_seed=seed, progressbar=False)
    seconds = time.perf_counter() - began[0]
    busy = time.process_time() - began[1]

    def flat(values):
        return np.concatenate([np.ravel(values[x.name]) for x in model.free_RVs]).tolist()

    means = flat(trace.posterior.mean(["chain", "draw"]))
    return {"seconds": seconds, "busy": busy, "means": means, "errors": flat(arviz.mcse(trace))}


def with_cold_caches(side, draws):
    with tempfile.TemporaryDirectory() as empty:
        caches = {
            "PYTENSOR_FLAGS": f"base_compiledir={empty}/pytensor",
            "NUMBA_CACHE_DIR": f"{empty}/numba",
            "SYMGRAPH_CACHE_DIR": f"{empty}/symgraph",
        }
        command = [sys.executable, "-m", "benchmarks.sampling", "--side", side, str(draws)]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", nargs="*", type=int, default=[1000, 20_000], help="kept by each of two chains")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.side, *options.draws)))
        return 0
    print(
        "| Draws | symgraph, s | `pm.sample`, s | Ratio | Ratio of processor time | Largest gap of means, in errors |"
    )
    print("|---|---|---|---|---|---|")
    gaps = []
    for draws in options.draws:
        ours, theirs = [with_cold_caches(side, draws) for side in ("symgraph", "default")]
        errors = np.hypot(ours["errors"], theirs["errors"])
        gaps.append(np.max(abs(np.subtract(ours["means"], theirs["means"])) / errors))
        ratios = [ours[kind] / theirs[kind] for kind in ("seconds", "busy")]
        cells = [f"{x:.2f}" for x in (ours["seconds"], theirs["seconds"], *ratios, gaps[-1])]
        print(f"| {draws:,} | {' | '.join(cells)} |", flush=True)
    return 0 if np.max(gaps) < MOST_ERRORS else 1


if __name__ == "__main__":
    sys.exit(main())

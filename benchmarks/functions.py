"""Time the public functions on a small and a large input, with peak memory; then the scaling.

    python -m benchmarks.functions [small] [large] [scaling] [--bxa PYTHON ...]

Options that name a peer's interpreter go on to benchmarks/peers/run.py. The components are timed by
benchmarks/models.py. Each call runs in a fork: its memory is the peak above that of its inputs.
Small is a CCD's 1024 channels and 10 sources; large is a calorimeter's 60,000 and 200 sources.
"""

import io
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import arviz  # noqa: F401  (imported before any clock starts)
import matplotlib
import numpy as np
import pymc as pm

import pmxray as px

matplotlib.use("agg")
QUIET = {"random_seed": 0, "progressbar": False}
TRUTH = px.tbabs(0.3) * px.powerlaw(1.8, 1e-3)
SIMULATIONS = 100


def measure(function):
    """Seconds, and megabytes gained at the peak."""

    def child():
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        result = function()
        if hasattr(result, "savefig"):
            result.savefig(io.BytesIO())
        gained = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        sender.send((time.perf_counter() - start, gained / 1024))

    receiver, sender = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return (np.nan, np.nan) if process.exitcode else receiver.recv()


def model_of(*spectra, line=False, background=None):
    with pm.Model() as model:
        source = px.powerlaw(pm.Uniform("gamma", 0, 4), px.LogUniform("norm", 1e-8, 1))
        if line:
            source += px.gaussian(6.4, 0.05, px.LogUniform("line", 1e-8, 1e-3))
        source = px.tbabs(px.LogUniform("nh", 0.01, 100)) * source
        for i, spec in enumerate(spectra):
            px.Counts(f"s{i}", source, spec, background(spec) if background else "auto")
    return model, source


def observe(response, band=(0.3, 31), seed=0):
    level = 0.02 / len(response.channels)
    return px.simulate(TRUTH, response, 5e4, background=level, random_seed=seed).notice(*band)


def calls(instrument, sources, folder):
    response = px.demo_response(*instrument)
    spec = observe(response)
    spec.write(folder / "a.pha")
    (model, source), (other, _) = model_of(spec), model_of(spec, line=True)
    idata = px.sample(model=model, **QUIET)
    given, simulated = {"model": model}, {"model": model, "n": SIMULATIONS, **QUIET}
    ccd = px.demo_response("ccd")
    faint = [observe(ccd, (0.5, 10), i).group(width=16) for i in range(sources)]
    survey = {f"source{i}": x for i, x in enumerate(faint)}
    fits = px.fit_many(lambda x: model_of(x)[0], survey, cores=1, **QUIET)
    test = px.goodness(model=model_of(faint[0])[0], n=SIMULATIONS, **QUIET)
    unmarked = idata.copy()
    unmarked.attrs = {}  # as if from another sampler
    with pm.Model() as population:
        shape = pm.Normal.dist(pm.Normal("mean", 2, 1), pm.Uniform("spread", 0.05, 1))
        px.Population("indices", shape, fits, "gamma")
        hyper = px.sample(**QUIET)
    grid = {"gamma": np.linspace(1.7, 1.9, 11)}

    def spline(spec):
        return px.spline_background("spline", spec)

    def in_model(function, **coords):
        def call():
            with pm.Model(coords=coords):
                return function()

        return call

    def joint():
        gamma = pm.Normal("gamma", pm.Normal("mean", 2, 1), 0.2, dims="source")
        px.Counts("ccd", px.tbabs(0.3) * px.powerlaw(gamma, 1e-3), px.stack(survey))
        return px.Selection("detected", gamma, lambda gamma: 1 / (1 + np.exp(gamma - 3)))

    def histogram():
        weights = pm.Dirichlet("weights", np.ones(10))
        return px.Population("p", px.Histogram.dist(np.linspace(0, 4, 11), weights), fits, "gamma")

    def particles():
        return px.particle_background(px.powerlaw(0, px.LogUniform("level", 1e-4, 1)))

    def over_draws(function, *arguments):
        return lambda: px.evaluate(function(*arguments), idata)

    def counts_of(change):
        return in_model(lambda: px.Counts("s", change(), spec))

    def fresh():
        return px.powerlaw(pm.Uniform("gamma", 0, 4), 1e-3)

    off_model = pm.Model()
    with off_model:
        px.OffCounts("off", flat := particles(), spec.notice(2, 3))
    off_fit = px.sample(100, model=off_model, **QUIET)
    own = px.additive(lambda energy, gamma: 1e-3 * energy**-gamma)
    own_factor = px.multiplicative(lambda energy, depth: pm.math.exp(-depth / energy**3))
    axes = {"gamma": np.linspace(1, 3, 20), "progressbar": False}
    tabulate = partial(px.tabulate, build=lambda gamma: px.powerlaw(gamma, 1), **axes)
    tabulate(folder / "a.fits", edges=response.edges)

    return {
        "demo_response": lambda: px.demo_response(*instrument),
        "write": lambda: spec.write(folder / "b.pha"),
        "read_pha": lambda: px.read_pha(folder / "a.pha"),
        "read_response": lambda: px.read_response(folder / "a.rmf", folder / "a.arf"),
        "notice": lambda: spec.notice(2, 8).ignore(4, 5).counts,
        "group": lambda: spec.group("optimal").counts,
        "simulate": lambda: observe(response),
        "Counts": lambda: model_of(spec.ungroup()),
        "OffCounts": in_model(lambda: px.OffCounts("off", particles(), spec)),
        "held_background": in_model(
            lambda: px.Counts("s", fresh(), spec, px.held_background("held", flat, off_fit))
        ),
        "cross_calibration": counts_of(
            lambda: px.cross_calibration("c", ["a", "b"])["b"] * fresh()
        ),
        "area_uncertainty": counts_of(lambda: px.area_uncertainty("area", 0.5, 10) * fresh()),
        "gain": counts_of(lambda: px.gain(fresh(), pm.LogNormal("slope", 0, 0.01))),
        "pileup": counts_of(lambda: px.pileup(fresh(), spec, 0.5)),
        "additive": counts_of(lambda: own(pm.Uniform("gamma", 0, 4))),
        "multiplicative": counts_of(lambda: own_factor(pm.HalfNormal("depth")) * fresh()),
        "tabulate": lambda: tabulate(folder / "b.fits", edges=response.edges),
        "table": counts_of(lambda: px.table(folder / "a.fits")(pm.Uniform("gamma", 1, 3), 0, 1)),
        "xspec": lambda: px.xspec("compst")(5, 10, 1)(response.edges),
        "spline_background": lambda: model_of(spec, background=spline),
        "SharedBackground.learn": lambda: px.SharedBackground.learn(faint),
        "BackgroundBasis.learn": lambda: px.BackgroundBasis.learn(faint),
        "sample": lambda: px.sample(model=model, **QUIET),
        "evidence": lambda: px.evidence(unmarked, **given, **QUIET),
        "evaluate(flux)": over_draws(px.flux, source, 2, 10),
        "evaluate(photon_flux)": over_draws(px.photon_flux, px.unabsorbed(source), 2, 10),
        "evaluate(luminosity)": over_draws(px.luminosity, source, 2, 10, 0.1),
        "evaluate(equivalent_width)": over_draws(
            px.equivalent_width, px.gaussian(6.4, 0.05, 1e-5), source
        ),
        "evaluate(count_rate)": over_draws(px.count_rate, source, response),
        "evaluate(hardness_ratio)": over_draws(px.hardness_ratio, source, response),
        "evaluate(statistic)": over_draws(px.statistic, source, spec, "wstat"),
        "evaluate(fold)": over_draws(px.fold, source, spec.group(width=100)),
        "upper_limit": lambda: px.upper_limit("nh", idata),
        "rope_probability": lambda: px.rope_probability("gamma", idata, 1.7, 1.9),
        "to_netcdf": lambda: idata.to_netcdf(folder / "a.nc"),
        "loo": lambda: px.loo(idata, **given, **QUIET),
        "compare": lambda: px.compare({"a": (model, idata)}, **QUIET),
        "information_gain": lambda: px.information_gain(idata, **given),
        "prior_sensitivity": lambda: px.prior_sensitivity(idata, **given),
        "best_fit": lambda: px.best_fit(**given, **QUIET),
        "profile_interval": lambda: px.profile_interval("gamma", **given, **QUIET),
        "profile_grid": lambda: px.profile_grid(grid, **given, **QUIET),
        "posterior_grid": lambda: px.posterior_grid(grid, **given, **QUIET),
        "bootstrap": lambda: px.bootstrap(**simulated),
        "goodness": lambda: px.goodness(idata, **simulated),
        "forecast": lambda: px.forecast([1e4], **simulated),
        "calibrate": lambda: px.calibrate(model, other, SIMULATIONS, **QUIET),
        "draws_table": lambda: px.draws_table(idata),
        "latex_table": lambda: px.latex_table(idata),
        **{
            name: lambda name=name: getattr(px, name)(idata)
            for name in [
                "plot_fit",
                "plot_background",
                "plot_model",
                "plot_ppc",
                "plot_qq",
                "plot_corner",
            ]
        },
        "plot_response": lambda: px.plot_response(response),
        "plot_calibration": lambda: px.plot_calibration(test),
        "stack, Counts, Selection": in_model(joint, source=list(survey)),
        "fit_many": lambda: px.fit_many(lambda x: model_of(x)[0], survey, cores=1, **QUIET),
        "catalog": lambda: px.catalog(fits),
        "Population(Histogram)": in_model(histogram),
        "sample(Population)": lambda: px.sample(model=population, **QUIET),
        "shrink": lambda: px.shrink(hyper, model=population),
        "plot_population": lambda: px.plot_population(hyper),
    }


def scaling():
    calorimeter, ccd = px.demo_response("calorimeter"), px.demo_response("ccd")
    cases = {
        "channels": lambda k: (model_of(observe(calorimeter, (2, 2 + 0.8 * k)))[0], 1000),
        "spectra": lambda k: (model_of(*(observe(ccd, seed=i) for i in range(2 * k)))[0], 1000),
        "draws": lambda k: (model_of(observe(ccd))[0], 2000 * k),
    }
    for name, case in cases.items():
        one, ten = (
            measure(lambda x=case(k): px.sample(x[1], model=x[0], **QUIET))  # noqa: B008
            for k in (1, 10)
        )
        print(f"| {name} | {one[0]:.2f} s, {one[1]:.0f} MB | {ten[0]:.2f} s, {ten[1]:.0f} MB |")


if __name__ == "__main__":
    parts = [x for x in sys.argv[1:] if x in ("small", "large", "scaling")]
    inputs = {"small": (["ccd"], 10), "large": (["calorimeter", 60_000], 200)}
    for part in parts or [*inputs, "scaling"]:
        print(f"\n{part}\n")
        if part == "scaling":
            scaling()
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for label, call in calls(*inputs[part], Path(scratch)).items():
                print("| `{}` | {:.2f} | {:.0f} |".format(label, *measure(call)), flush=True)
    if peers := [x for x in sys.argv[1:] if x not in parts]:
        subprocess.run([sys.executable, Path(__file__).parent / "peers/run.py", *peers], check=True)

"""Run one study: python benchmarks/populations/studies.py NAME [ARGUMENT ...]

The names are agreement, coverage, joint_coverage, faint, faint_survey and selection.
"""

import sys
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import sky
from scipy import stats

import pmxray as px
from pmxray.components.interpreter import evaluated
from pmxray.inference.workers import run_tasks

QUIET = {"random_seed": 0, "progressbar": False}
RNG = np.random.default_rng(0)
CCD = sky.response(RNG, 40, 24)
EMPTY = px.Spectrum.from_arrays(np.zeros(24), CCD, sky.EXPOSURE)


def observed(source, background=None, scale=None):
    """Spectra of a source whose parameters are arrays, over the given counts of background."""
    mean = evaluated(px.fold(source, EMPTY))
    off = [None] * len(mean)
    if background:
        level = sky.sky_rate(CCD) * RNG.gamma(10, 0.1, (len(mean), 1))
        level *= background / sky.sky_rate(CCD).sum()
        mean, off = mean + level, RNG.poisson(level / scale)
    return {
        i: px.Spectrum.from_arrays(on, CCD, sky.EXPOSURE, background=b, background_scale=scale)
        for i, (on, b) in enumerate(zip(RNG.poisson(mean), off, strict=True))
    }


def show(title, idata):
    summary = az.summary(idata, ["_mean", "_spread"], filter_vars="like", round_to=4)
    print(title, summary[["mean", "sd", "mcse_mean", "ess_bulk"]], sep="\n", flush=True)


def agreement():
    spectra = observed(px.powerlaw(RNG.normal(1.9, 0.2, 100), 8e-6), 10, 0.2)
    sources = px.stack(spectra)
    with pm.Model(coords=sources.coords):
        gamma = pm.Normal("gamma", *sky.hyperpriors("gamma", 2), dims="source")
        log_norm = pm.Uniform("log_norm", -8, 0, dims="source")
        px.Counts("ccd", px.powerlaw(gamma, 10**log_norm), sources)
        show("Joint", px.sample(chains=2, **QUIET))
    for kind, parameters in ((pm.Uniform, (0, 4)), (pm.Normal, (1.4, 0.5))):

        def build(spec, kind=kind, parameters=parameters):
            with pm.Model() as model:
                source = px.powerlaw(
                    kind("gamma", *parameters), 10 ** pm.Uniform("log_norm", -8, 0)
                )
                px.Counts("ccd", source, spec)
            return model

        fits = px.fit_many(build, spectra, cores=1, **QUIET)
        with pm.Model():
            px.Population("agn", pm.Normal.dist(*sky.hyperpriors("gamma", 2)), fits, "gamma")
            show(f"Two stages, {kind.__name__}{parameters}", px.sample(**QUIET))


def covers(idata):
    names = "gamma_mean", "gamma_spread"
    low, high = np.array([idata.posterior[x].quantile([0.16, 0.84]) for x in names]).T
    return (low < sky.INDEX) & (high > sky.INDEX)


def coverage(samples=200, n=100):
    """With a log-uniform norm, the index has a multinomial likelihood: draws come from a grid."""
    grid, interim = np.linspace(-1, 5, 3001), pm.Normal.dist(1.4, 0.5)
    shapes = evaluated(px.fold(px.powerlaw(grid, 1), EMPTY))
    log_shares = np.log(shapes / shapes.sum(axis=1, keepdims=True))
    covered = []
    for _ in range(samples):
        source = px.powerlaw(RNG.normal(*sky.INDEX, n), 10 ** RNG.normal(-5.1, 0.3, n))
        log_p = RNG.poisson(evaluated(px.fold(source, EMPTY))) @ log_shares.T
        log_p += stats.norm.logpdf(grid, 1.4, 0.5)
        cdf = np.exp(log_p - log_p.max(axis=1, keepdims=True)).cumsum(axis=1)
        draws = [np.interp(RNG.random(1000) * x[-1], x, grid + 0.001) for x in cdf]
        with pm.Model():
            dist = pm.Normal.dist(*sky.hyperpriors("gamma", 2))
            px.Population("agn", dist, draws, log_prior=interim)
            covered.append(covers(px.sample(250, cores=1, **QUIET)))
    print("68% intervals of mean and spread cover", np.mean(covered, axis=0).round(3))


def joint_coverage(samples=100, n=100):
    def simulated():
        source = px.powerlaw(RNG.normal(*sky.INDEX, n), 10 ** RNG.normal(-5.1, 0.3, n))
        return observed(source, 10, 0.2)

    def fit(spectra):
        sources = px.stack(spectra)
        with pm.Model(coords=sources.coords):
            gamma = pm.Normal("gamma", *sky.hyperpriors("gamma", 2), dims="source")
            log_norm = pm.Normal("log_norm", *sky.hyperpriors("log_norm", -5), dims="source")
            px.Counts("ccd", px.powerlaw(gamma, 10**log_norm), sources)
            return covers(px.sample(500, chains=1, cores=1, **QUIET))

    covered = [x for _, x in run_tasks(fit, (simulated() for _ in range(int(samples))))]
    print("68% intervals of mean and spread cover", np.mean(covered, axis=0).round(3))


def faint_spectra(scale, n=2000):
    """About 25 source counts over 10 of background, which is known from 10 / scale off counts."""
    gamma, log_norm = RNG.normal(1.9, 0.3, n), RNG.normal(-6, 0.3, n)
    print(f"The sample has {gamma.mean():.4f} and {log_norm.mean():.4f}")
    return observed(px.powerlaw(gamma, 10**log_norm), 10, float(scale))


def faint_survey(scale=2, background="auto"):
    spectra = faint_spectra(scale)
    if background == "shared":
        background = px.SharedBackground.learn(spectra.values())

    def build(spec):
        with pm.Model() as model:
            source = px.powerlaw(pm.Uniform("gamma", -1, 5), 10 ** pm.Uniform("log_norm", -8, -4))
            px.Counts("ccd", source, spec, background)
        return model

    fits = px.fit_many(build, spectra, **QUIET)
    with pm.Model():
        dists = [pm.Normal.dist(*sky.hyperpriors(*x)) for x in (("gamma", 2), ("log_norm", -6))]
        px.Population("agn", dists, fits, ["gamma", "log_norm"])
        show("True: 1.9, 0.3, -6, 0.3", px.sample(250, **QUIET))


def faint(scale=2, background="auto"):
    sources = px.stack(faint_spectra(scale))
    with pm.Model(coords=sources.coords):
        gamma = pm.Normal("gamma", *sky.hyperpriors("gamma", 2), dims="source")
        log_norm = pm.Normal("log_norm", *sky.hyperpriors("log_norm", -6), dims="source")
        px.Counts("ccd", px.powerlaw(gamma, 10**log_norm), sources, background)
        show("True: 1.9, 0.3, -6, 0.3", px.sample(400, chains=2, tune=200, **QUIET))


def selection(n=1000, limit=40):
    import matplotlib.pyplot as plt

    def obscured(log_nh, log_norm):
        return sky.absorbed(1.9, log_nh, log_norm, 0.5)

    def build(spec):
        with pm.Model() as model:
            source = obscured(pm.Uniform("log_nh", -2, 3), pm.Uniform("log_norm", -7, -2))
            px.Counts("ccd", source, spec)
        return model

    def detected(log_nh, log_norm):
        expected = px.fold(obscured(log_nh, log_norm), EMPTY).sum(axis=-1)
        return stats.poisson.sf(limit - 1, evaluated(expected))

    parent = observed(obscured(RNG.normal(0.6, 0.7, n), RNG.normal(-4.7, 0.3, n)))
    spectra = {name: spec for name, spec in parent.items() if spec.counts.sum() >= limit}
    fits = px.fit_many(build, spectra, cores=1, **QUIET)
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for ax, title, rule in zip(axes, ("Without", "With"), (None, detected), strict=True):
        with pm.Model():
            dists = [pm.Normal.dist(*sky.hyperpriors(*x)) for x in (("nh", 0), ("norm", -5))]
            px.Population("agn", dists, fits, ["log_nh", "log_norm"], selection=rule)
            idata = px.sample(**QUIET)
        show(f"{title} selection; true: 0.6, 0.7, -4.7, 0.3; {len(spectra)} detected", idata)
        px.plot_population(idata, var="log_nh", ax=ax)
        x = np.linspace(-2, 3, 200)
        ax.plot(x, stats.norm.pdf(x, 0.6, 0.7), "k--", lw=1)
        ax.set(title=f"{title} the selection term", xlim=(-2, 3), ylim=(0, 1))
    figure.savefig(Path(__file__).parents[2] / "docs" / "figures" / "selection.png", dpi=110)


if __name__ == "__main__":
    studies = {
        x.__name__: x for x in (agreement, coverage, joint_coverage, faint, faint_survey, selection)
    }
    studies[sys.argv[1]](*sys.argv[2:])

"""Check the default sampler against closed forms, quadrature and long independent runs.

python -m benchmarks.sampler_study [evidence] [stock] [modes] [reference]
"""

import sys
import warnings

import arviz as az
import emcee
import numpy as np
import pymc as pm

import pmxray as px
from pmxray.inference.evaluation import stacked_draws
from tests.fits import observe, power_law_model, sample
from tests.inference import problems


def known_evidence():
    for counts in 0, 10, 10**7:
        yield f"One bin, {counts:g} counts", *problems.poisson_gamma(counts)
    for norm in 1e-12, 1e-5, 1e-3, 0.55:
        spec = observe(px.powerlaw(1.8, norm), width=32)
        label = f"Power law, {spec.counts.sum():g} counts"
        yield label, power_law_model(spec), problems.power_law_grid(spec)[0]


def report_evidence(label, results, truth):
    log_z, error = np.transpose(results)
    offset, stated = log_z - truth, np.sqrt(np.mean(error**2))
    print(
        f"| {label} | {offset.mean():+.4f} | {abs(offset).max():.3f} | {stated:.4f} "
        f"| {log_z.std(ddof=1) / stated:.2f} |"
    )


def evidence():
    print("| Case | Mean offset | Worst | Stated error | Scatter / stated |")
    for label, model, truth in known_evidence():
        report_evidence(label, [px.evidence(sample(model, seed)) for seed in range(50)], truth)


def stock():
    """The same from five runs of pm.sample_smc, each integrated with ten seeds."""
    for label, model, truth in known_evidence():
        results = []
        for run in range(5):
            with model, warnings.catch_warnings(action="ignore"):
                options = {"chains": 1, "cores": 1, "compute_convergence_checks": False}
                idata = pm.sample_smc(300, random_seed=run, progressbar=False, **options)
                for seed in range(10 * run, 10 * run + 10):
                    results.append(px.evidence(idata, random_seed=seed, progressbar=False))
        report_evidence(label, results, truth)


def modes():
    for problem in problems.three_lines, problems.two_solutions:
        model, weights, truth, log_z = problem()
        fits = [sample(model, seed) for seed in range(20)]
        worst = max(abs(weights(idata) - truth).max() for idata in fits)
        print(f"{problem.__name__}: weights {truth.round(3)}, worst error {worst:.3f}")
        report_evidence(problem.__name__, [px.evidence(idata) for idata in fits], log_z)


def reference(
    cases=(problems.partial_covering, problems.nine_spectra, problems.fifteen_parameters),
):
    """Against emcee: the largest gap between the two marginal distribution functions."""
    for problem in cases:
        model = problem()
        compiled, fits = px.CompiledModel(model), [sample(model, seed) for seed in range(3)]
        ours = [compiled.points(stacked_draws(x, x.posterior)) for x in fits]
        walkers = emcee.EnsembleSampler(
            128,
            compiled.size,
            lambda points, compiled=compiled: sum(compiled.log_density(points)),
            moves=[(emcee.moves.DEMove(), 0.6), (emcee.moves.DEMove(gamma0=0.1), 0.4)],
            vectorize=True,
        )
        walkers.random_state = np.random.RandomState(0).get_state()
        # A tight ball: whatever spread the walkers reach, they have found for themselves.
        best = ours[0][np.argmax(fits[0].sample_stats["lp"].values)]
        ball = best + 1e-3 * np.random.default_rng(0).normal(size=(128, compiled.size))
        walkers.run_mcmc(ball, 1500, thin_by=10)
        chain = walkers.get_chain(discard=500)
        levels = np.linspace(0.02, 0.98, 49)
        marks = np.quantile(chain, levels, axis=(0, 1))
        gap = max(abs((x[:, None] < marks).mean(axis=0).T - levels).max() for x in ours)
        print(
            f"{problem.__name__}: largest gap {gap:.3f}; least ESS "
            f"{min(az.ess(x).dataset.to_dataarray().min() for x in fits):.0f}, and "
            f"{az.ess(chain, chain_axis=1, draw_axis=0).min():.0f} in the reference; "
            f"ln Z {[round(px.evidence(x).log_z, 3) for x in fits]}"
        )


if __name__ == "__main__":
    for study in evidence, stock, modes, reference:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()

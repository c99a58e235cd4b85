import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pmxray as px
from tests.fits import power_law_counts, value
from tests.kinds import QUIET, kind_model, model_of, spectrum, stack_model, with_line

pytestmark = pytest.mark.filterwarnings("error")


def cstat(counts, mean):
    return 2 * special.kl_div(counts, mean).sum(axis=-1)


def profiled(spec, gamma):
    """cstat at the best norm, which makes the totals equal."""
    shape = power_law_counts(spec, gamma)
    return cstat(spec.counts, shape * spec.counts.sum() / shape.sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("method", ["global", "local", "simplex", "differential_evolution"])
def test_every_method_finds_the_maximum_and_its_covariance(method):
    spec = spectrum()
    fit = px.best_fit(method=method, model=kind_model("poisson"), **QUIET)
    exact = optimize.minimize_scalar(lambda x: profiled(spec, x), (1.5, 2))
    assert fit.gamma == pytest.approx(exact.x, abs=1e-4)
    assert fit.statistic == pytest.approx(exact.fun, abs=1e-4)
    mean = fit.norm.item() * power_law_counts(spec, fit.gamma.item())
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(spec.counts, mean).sum(), 1e-6)
    bend = np.diff(profiled(spec, exact.x + np.array([-1e-3, 0, 1e-3])), 2)[0] / 1e-6
    assert fit.covariance.loc["gamma", "gamma"] == pytest.approx(2 / bend, rel=1e-3)


def test_priors_only_bound_the_fit_unless_the_posterior_is_wanted():
    spec = spectrum()
    with pm.Model():
        gamma = pm.Normal("gamma", 2.5, 0.03)
        px.Counts("ccd", px.powerlaw(gamma, pm.Uniform("norm", 0, 1)), spec)
        free, held = px.best_fit(**QUIET), px.best_fit(posterior=True, **QUIET)
    assert free.gamma == pytest.approx(
        px.best_fit(model=model_of(spec), **QUIET).gamma.item(), abs=1e-4
    )
    exact = optimize.minimize_scalar(lambda x: profiled(spec, x) + ((x - 2.5) / 0.03) ** 2, (2, 3))
    assert held.gamma == pytest.approx(exact.x, abs=1e-4)


@pytest.mark.parametrize("bound", ["prior", "potential", "no transform"])
def test_a_fit_ends_on_a_bound_however_it_is_written(bound):
    spec = spectrum()
    with pm.Model():
        options = {"default_transform": None} if bound == "no transform" else {}
        gamma = pm.Uniform("gamma", 0 if bound == "potential" else 2, 4, **options)
        if bound == "potential":
            pm.Potential("steep", pm.math.switch(gamma >= 2, 0, -np.inf))
        px.Counts("ccd", px.powerlaw(gamma, px.LogUniform("norm", 1e-8, 1)), spec)
        fit = px.best_fit(**QUIET)
        assert px.profile_interval("gamma", **QUIET)[0] == pytest.approx(2, abs=1e-4)
    assert fit.statistic == pytest.approx(profiled(spec, 2.0), abs=1e-3)
    assert np.isnan(fit.covariance.loc["gamma", "gamma"])
    assert fit.covariance.loc["norm", "norm"] ** 0.5 == pytest.approx(
        fit.norm.item() / spec.counts.sum() ** 0.5, rel=1e-3
    )


def test_flat_priors_and_a_hidden_valid_range():
    spec = spectrum(px.powerlaw(1.8, 1e-3) + px.bbody(0.1, 2e-5))  # wants a negative column
    with pm.Model():
        source = px.powerlaw(pm.Flat("gamma"), pm.HalfFlat("norm"))
        px.Counts("ccd", px.tbabs(pm.Normal("nh", 0.1, 0.3)) * source, spec)
        fit = px.best_fit(**QUIET)
        assert px.bootstrap(50, fit, **QUIET).failed == 0
    exact = optimize.minimize_scalar(lambda x: profiled(spec, x), (1.5, 2))
    assert fit.statistic == pytest.approx(exact.fun, abs=1e-3) and 0 <= fit.nh < 1e-5


def test_an_op_without_a_gradient_is_differenced():
    copy = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.array(x))
    with pm.Model():
        source = px.powerlaw(copy(pm.Uniform("gamma", 0, 4)), px.LogUniform("norm", 1e-8, 1))
        px.Counts("ccd", source, spectrum())
        fit = px.best_fit(**QUIET)
    exact = px.best_fit(model=kind_model("poisson"), **QUIET)
    assert fit.gamma == pytest.approx(exact.gamma.item(), abs=1e-4)
    np.testing.assert_allclose(fit.covariance, exact.covariance, rtol=0.05)


def test_a_spectrum_without_counts_has_an_upper_limit():
    spec = spectrum(exposure=1e-4)
    with pm.Model():
        px.Counts("ccd", px.powerlaw(2, pm.HalfNormal("norm", 10)), spec)
        assert px.best_fit(**QUIET).norm == pytest.approx(0, abs=1e-6)
        limit = 2 / power_law_counts(spec, 2.0).sum()
        assert px.profile_interval("norm", 2, **QUIET) == pytest.approx((0, limit), 1e-3, 1e-6)


def test_ordered_vectors_potentials_and_deterministics():
    specs = [spectrum(px.powerlaw(gamma, 1e-3), seed=i) for i, gamma in enumerate([1.5, 2.5])]
    with pm.Model():
        gamma = pm.Normal("gamma", 2, 1, shape=2, transform=pm.distributions.transforms.ordered)
        norm = px.LogUniform("norm", 1e-8, 1, shape=2)
        px.Counts("a", px.powerlaw(gamma[0], norm[0]), specs[0])
        pm.Potential("b", -0.5 * px.statistic(px.powerlaw(gamma[1], norm[1]), specs[1]))
        pm.Deterministic("step", gamma[1] - gamma[0])
        fit = px.best_fit(**QUIET)
    alone = [px.best_fit(model=model_of(spec), **QUIET) for spec in specs]
    assert fit.step == pytest.approx((alone[1].gamma - alone[0].gamma).item(), abs=1e-4)
    assert fit.statistic == pytest.approx(sum(x.statistic.item() for x in alone), abs=1e-3)
    variance = alone[1].covariance.loc["gamma", "gamma"].item()
    assert fit.covariance.loc["gamma[1]", "gamma[1]"] == pytest.approx(variance, rel=0.01)


def test_a_stack_fits_as_its_sources_do():
    model, specs = stack_model()
    fit, (low, high) = (
        px.best_fit(model=model, **QUIET),
        px.profile_interval("gamma", model=model, **QUIET),
    )
    with model_of(specs["b"]):
        assert fit.gamma.sel(source="b") == pytest.approx(
            px.best_fit(**QUIET).gamma.item(), abs=1e-4
        )
        assert (low[1], high[1]) == pytest.approx(px.profile_interval("gamma", **QUIET), abs=1e-4)


def test_elements_have_the_names_that_tables_give_them():
    model, _ = stack_model()
    with model:
        names = list(px.best_fit(**QUIET).covariance["parameter"].values)
        low, high = px.profile_interval("gamma", **QUIET)
        assert px.profile_interval("gamma[b]", **QUIET) == pytest.approx(
            (low[1], high[1]), abs=1e-4
        )
        rise = px.profile_grid({"gamma[b]": [low[1], high[1]]}, **QUIET)
        table = px.draws_table(idata := px.sample(25, **QUIET))
    assert px.upper_limit("norm[b]", idata).item() == pytest.approx(
        np.quantile(table["norm[b]"], 0.9)
    )
    np.testing.assert_allclose(rise, 1, atol=0.01)
    assert names == ["gamma[a]", "gamma[b]", "norm[a]", "norm[b]"] == table.colnames[2:6]


def test_the_search_finds_the_best_of_many_lines():
    lines = [px.gaussian(x, 0.05, 1.5e-5 / x**0.5) for x in np.linspace(1.3, 7, 6)]
    energies = np.arange(1, 7.5, 0.01)
    for seed in range(4):
        spec = spectrum(px.powerlaw(2, 1e-3) + sum(lines), 1e4, seed)
        with pm.Model():
            px.Counts("ccd", with_line(px.powerlaw(2, 1e-3)), spec)
            fit = px.best_fit(random_seed=seed, progressbar=False)
        shapes = value(px.fold(px.gaussian(energies, 0.05, 1.0), spec))
        norms = np.geomspace(1e-6, 1e-4, 150)[:, None, None]
        grid = cstat(spec.counts, 1e-3 * power_law_counts(spec, 2.0) + norms * shapes)
        assert grid.min() - 0.3 < fit.statistic < grid.min() + 1e-3


def test_grids_match_a_direct_calculation():
    spec, gamma = spectrum(), np.linspace(1.65, 1.95, 25)
    norm = np.geomspace(8.5e-4, 1.15e-3, 200)
    surface = cstat(spec.counts, norm[:, None] * power_law_counts(spec, gamma)[:, None])
    with kind_model("poisson"):
        lowest = px.best_fit(**QUIET).statistic.item()
        rise = px.profile_grid({"gamma": gamma}, **QUIET)
        both = px.profile_grid({"gamma": gamma, "norm": norm[::40]}, **QUIET)
        marginal = px.posterior_grid({"gamma": gamma}, **QUIET)
        joint = px.posterior_grid({"gamma": gamma, "norm": norm}, **QUIET)
    np.testing.assert_allclose(rise, profiled(spec, gamma) - lowest, atol=1e-3)
    np.testing.assert_allclose(both, surface[:, ::40] - lowest, atol=1e-3)
    density = np.exp((lowest - surface) / 2) / norm
    density /= np.trapezoid(np.trapezoid(density, norm), gamma)
    np.testing.assert_allclose(joint, density, atol=0.02 * density.max())
    np.testing.assert_allclose(
        marginal, np.trapezoid(density, norm), atol=0.05 * marginal.max().item()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: px.best_fit(method="newton"), "method must be one of"),
        (lambda: px.best_fit(start={"gama": 2}), "got ..gama"),
        (lambda: px.best_fit(start={"gamma": 9}), "outside the bounds"),
        (lambda: px.profile_interval("flux"), "not one of the free variables"),
        (lambda: px.profile_interval("gamma", 0), "sigma must be positive"),
        (lambda: px.profile_grid({"gamma": [3, 5]}), "leaves its prior, which is 0 to 4"),
        (lambda: px.profile_grid({"gamma": np.ones(999), "norm": np.ones(999)}), "1 to 100000"),
    ],
)
def test_mistakes_are_named(call, message):
    with kind_model("poisson"), pytest.raises(ValueError, match=message):
        call()

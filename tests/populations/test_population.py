import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import ndtr

import pmxray as px
from pmxray.inference.compiled import CompiledModel
from pmxray.inference.population_checks import describe_populations
from pmxray.likelihood.population.cells import Axis
from tests.fits import sample, value

N = 60
RNG = np.random.default_rng(0)
ERRORS = RNG.uniform(0.1, 0.5, N)
SEEN = RNG.normal(2, np.hypot(0.3, ERRORS))
COLUMN = np.linspace(-1, 1, N)
NARROW = [(-7, -3), (1, 3), (19, 25)]


def draws(m=2000, seen=SEEN, errors=ERRORS, seed=0):
    """Evenly spread draws from normal posteriors, so that closed forms hold closely."""
    z = np.tile(stats.norm.ppf((np.arange(m) + 0.5) / m), (len(seen), 1))
    return seen[:, None] + errors[:, None] * np.random.default_rng(seed).permuted(z, axis=1)


def terms(dist, fits, var=None, **options):
    """Each source's log-likelihood, for a population with fixed parameters."""
    with pm.Model() as model:
        rv = px.Population("p", dist, fits, var, **options)
    return value(pm.logp(rv, model.rvs_to_values[rv]))


def exact(mu, sigma):
    return stats.norm.logpdf(SEEN, mu, np.hypot(sigma, ERRORS))


def normal_model(fits, **options):
    with pm.Model() as model:
        dist = pm.Normal.dist(pm.Normal("mu", 2, 1), px.LogUniform("sigma", 1e-6, 2))
        px.Population("p", dist, fits, **{"log_prior": 0} | options)
    return model


@pytest.mark.parametrize("mu", [2.1, 2 + 0.1 * COLUMN])
def test_normal_populations_and_regressions_match_the_closed_form(mu):
    found = terms(pm.Normal.dist(mu, 0.35), draws(), log_prior=0)
    np.testing.assert_allclose(found, exact(mu, 0.35), atol=0.005)


def test_the_interim_prior_is_divided_out_however_it_is_given():
    precision = ERRORS**-2 + 0.8**-2
    x = draws(seen=(SEEN / ERRORS**2 + 1.5 / 0.8**2) / precision, errors=precision**-0.5)
    wanted = exact(2, 0.3) - exact(1.5, 0.8)
    density = stats.norm(1.5, 0.8).logpdf
    for prior in (
        pm.Normal.dist(1.5, 0.8),
        stats.norm(1.5, 0.8),
        density,
        density(x),
        list(density(x)),
    ):
        found = terms(pm.Normal.dist(2, 0.3), x, log_prior=prior)
        np.testing.assert_allclose(found, wanted, atol=0.005)


def test_an_axis_is_logarithmic_only_if_draws_or_bounds_span_decades():
    flat = np.linspace(1e-5, 4, 1000)
    assert not Axis.over(flat, 0, 4, 50).is_log
    assert Axis.over(flat, 1e-8, 10, 50).is_log and Axis.over(10**flat, 0, np.inf, 50).is_log


def test_a_variable_that_spans_decades():
    prior = px.LogUniform.dist(1e-12, 1e12)
    found = terms(pm.LogNormal.dist(8, 1.2), np.exp(4 * draws()), log_prior=prior)
    np.testing.assert_allclose(found, exact(2, 0.3) + np.log(np.log(1e24) / 4), atol=0.005)


@pytest.mark.parametrize("mu", [0.9, np.full(N, 0.9)])
@pytest.mark.parametrize("form", ["dist", "function", "histogram"])
def test_sources_that_say_nothing_favour_no_population(mu, form):
    flat = np.tile((np.arange(4000) + 0.5) / 4000, (N, 1))
    dist = {
        "dist": pm.Normal.dist(mu, 0.4),
        "function": lambda x: -0.5 * ((x - mu) / 0.4) ** 2,
        "histogram": px.Histogram.dist([-1, 0.313, 2], np.stack([mu, 1 - mu], -1)),
    }[form]
    np.testing.assert_allclose(terms(dist, flat, log_prior=pm.Uniform.dist(0, 1)), 0, atol=0.006)


@pytest.mark.parametrize("slope", [0, 0.1 * COLUMN[:, None]])
def test_two_variables_together(slope):
    seen = {"a": SEEN, "b": SEEN[::-1]}
    fits = {key: draws(4000, x, seed=i) for i, (key, x) in enumerate(seen.items())}
    mu, cov = np.full(2, 2.0) + slope, np.array([[0.25, 0.1], [0.1, 0.3]])
    offsets = np.column_stack(list(seen.values())) - mu
    wanted = [
        stats.multivariate_normal.logpdf(x, cov=cov + e**2 * np.eye(2))
        for x, e in zip(offsets, ERRORS, strict=True)
    ]
    found = terms(pm.MvNormal.dist(mu, cov), fits, ["a", "b"], log_prior=0)
    assert np.std(found - wanted) < 0.012 and abs(np.mean(found - wanted)) < 0.004
    pair = [pm.Normal.dist(mu[..., i], 0.5) for i in range(2)]
    found = terms(pair, np.stack(list(fits.values()), -1), ["a", "b"], log_prior=0)
    wanted = stats.norm.logpdf(offsets, 0, np.hypot(0.5, ERRORS)[:, None]).sum(axis=1)
    assert np.std(found - wanted) < 0.012 and abs(np.mean(found - wanted)) < 0.004


def test_three_variables_of_many_sources_and_their_gradient():
    fits = {key: draws(4000, errors=ERRORS, seed=i) for i, key in enumerate("abc")}
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=3)
        px.Population("p", [pm.Normal.dist(x, 0.4) for x in mu], fits, list(fits), log_prior=0)
    means = np.array([1.9, 2.0, 2.2])
    total, gradient = CompiledModel(model).tempered_gradient(means[None], np.ones(1))
    assert total[0] == pytest.approx(exact(means[:, None], 0.4).sum(), abs=0.5)
    slopes = ((SEEN - means[:, None]) / (0.4**2 + ERRORS**2)).sum(axis=1)
    np.testing.assert_allclose(gradient[0], slopes, atol=0.6)


@pytest.mark.parametrize("mu", [1.8, 1.8 + 0.1 * COLUMN])
@pytest.mark.parametrize("limit", [2.0, 2 + 0.2 * COLUMN])
def test_selection_by_function_and_by_injections(mu, limit):
    def detected(x):
        return ndtr((x - limit) / 0.2)

    injected = np.linspace(-1, 5, 3000)
    table = {"value": injected, "log_prior": -np.log(6), "detected": detected(injected[:, None])}
    wanted = exact(mu, 0.4) - np.log(ndtr((mu - limit) / np.hypot(0.4, 0.2)))
    for selection in (detected, table):
        found = terms(pm.Normal.dist(mu, 0.4), draws(), log_prior=0, selection=selection)
        np.testing.assert_allclose(found, wanted, atol=0.008)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("offset", [0, np.linspace(-0.2, 0.3, 5)])
def test_selection_in_a_joint_fit(centred, offset):
    with pm.Model(coords={"source": range(5)}) as model:
        mu, sigma = pm.Normal("mu", 2, 1), pm.HalfNormal("sigma", 1)
        mu = mu + offset
        if centred:
            x = pm.Normal("x", mu, sigma, dims="source")
        else:
            x = pm.Deterministic("x", mu + sigma * pm.Normal("z", dims="source"), dims="source")
        px.Selection("found", x, lambda x: ndtr((x - 2) / 0.3))
    compiled = CompiledModel(model)
    mus, sigmas = np.array([1.5, 2.2, 1.9]), np.array([0.5, 0.2, 0.1 if np.ndim(offset) else 1e-4])
    points = np.column_stack([mus, np.log(sigmas), np.zeros((3, 5))])
    wanted = -np.log(ndtr((mus + np.reshape(offset, (-1, 1)) - 2) / np.hypot(sigmas, 0.3))).mean(0)
    found = compiled.log_density(points)[1] / 5
    assert np.all(abs(found - wanted) < 0.003)
    assert np.isfinite(compiled.tempered_gradient(points, np.ones(3))[1]).all()


def test_selection_on_a_non_centred_log_normal_has_a_gradient():
    with pm.Model(coords={"source": range(5)}) as model:
        log_norm = pm.Normal("mu", -11, 0.5) + pm.HalfNormal("sigma", 0.5) * pm.Normal(
            "z", dims="source"
        )
        norm = pm.Deterministic("norm", pm.math.exp(log_norm), dims="source")
        px.Selection("found", norm, lambda x: ndtr((np.log(x) + 11) / 0.3))
    compiled, point = CompiledModel(model), np.array([[-11.2, np.log(0.4), 0, 0, 0, 0, 0]])
    assert compiled.log_density(point)[1] == pytest.approx(-5 * np.log(ndtr(-0.2 / 0.5)), abs=0.005)
    assert np.isfinite(compiled.tempered_gradient(point, np.ones(1))[1]).all()


def surveyed(slope, blur, **options):
    """A joint fit whose flux limit depends on two more variables, under wide hyperpriors."""
    with pm.Model(coords={"source": range(N)}) as model:
        flux = pm.Normal("flux", pm.Normal("mu", -5, 2), pm.HalfNormal("sigma", 1), dims="source")
        gamma = pm.Normal("gamma", pm.Normal("g", 2, 1) + slope, 0.2, dims="source")
        nh = pm.Normal("nh", pm.Normal("n", 22, 2), 0.6, dims="source")

        def detected(flux, gamma, nh):
            return ndtr((flux + 5 + 0.2 * (gamma - 2) - 0.4 * (nh - 22)) / blur)

        px.Selection("found", [flux, gamma, nh], detected, **options)
    return model


@pytest.mark.parametrize("slope", [0, 0.3 * COLUMN])
@pytest.mark.parametrize(
    ("blur", "bounds", "error"),
    [(1e-9, None, 0.02), (0.1, None, 0.02), (1e-9, NARROW, 0.01), (0.1, NARROW, 0.001)],
)
def test_selection_on_three_variables_matches_the_closed_form(slope, blur, bounds, error):
    compiled = CompiledModel(surveyed(slope, blur, bounds=bounds))
    mu, sigma, g, n = (
        np.random.default_rng(0).uniform([-5.3, 0.1, 1.7, 21.5], [-4.5, 0.6, 2.2, 22.5], (20, 4)).T
    )
    values = dict.fromkeys(["flux", "gamma", "nh"], np.zeros((20, N)))
    points = compiled.points(values | {"mu": mu, "sigma": sigma, "g": g, "n": n})
    above = mu + 5 + 0.2 * (g + np.reshape(slope, (-1, 1)) - 2) - 0.4 * (n - 22)
    wanted = -np.log(ndtr(above / np.sqrt(sigma**2 + 0.04**2 + 0.24**2 + blur**2))).mean(axis=0)
    assert np.std(compiled.log_density(points)[1] / N - wanted) < error
    assert np.isfinite(compiled.tempered_gradient(points, np.ones(20))[1]).all()


def test_a_selection_that_the_grid_cannot_resolve_is_reported():
    def joint(flux, gamma, nh):
        densities = zip((flux, gamma, nh), (model["mu"], 2, 22), (0.3, 0.2, 0.6), strict=True)
        return sum(pm.logp(pm.Normal.dist(mu, sigma), x) for x, mu, sigma in densities)

    model = surveyed(0, 0.1)
    with model:
        px.Selection(
            "again",
            [model[x] for x in ("flux", "gamma", "nh")],
            lambda x, *_: ndtr((x + 5) / 0.1),
            dist=joint,
        )
    rng, centres = np.random.default_rng(0), {"mu": -5, "sigma": 0.3, "g": 2, "n": 22}
    posterior = {
        key: (("chain", "draw"), rng.normal(x, 0.04, (1, 50))) for key, x in centres.items()
    }
    (problem,) = describe_populations(
        xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)}), model
    )
    assert problem.startswith("again: ") and "bounds=" in problem


@pytest.mark.filterwarnings("ignore::pmxray.ConvergenceWarning")
def test_sources_outside_a_histogram_are_named():
    with pm.Model() as model:
        dist = px.Histogram.dist([0, 2, 4], pm.Dirichlet("w", np.ones(2)))
        px.Population("p", dist, draws(200) + 10 * (np.arange(N) == 7)[:, None], log_prior=0)
    assert "every draw of 1 sources, such as 7" in sample(model).attrs["warnings"]


def test_a_histogram_in_the_logarithm():
    edges, weights = np.array([0, 1.8, 2.3, 4]), np.array([0.2, 0.5, 0.3])
    dist, prior = px.Histogram.dist(edges, weights), px.LogUniform.dist(1e-4, 1e8)
    plain = terms(dist, draws(), log_prior=pm.Uniform.dist(-4, 8))
    np.testing.assert_allclose(terms(10**dist, 10 ** draws(), log_prior=prior), plain, atol=0.02)


@pytest.mark.parametrize("mu", [2.0, np.full(3, 2.0)])
def test_no_false_peak_on_a_shared_draw(mu):
    x = draws(20)[:3]
    x[:, :4] = 2.0
    narrow, wide = (terms(pm.Normal.dist(mu, s), x, log_prior=0).sum() for s in (1e-7, 0.4))
    assert narrow < wide - 100


def test_posterior_shrinkage_plot_and_saving(tmp_path):
    model = normal_model(list(draws()[:-1]) + [draws(500)[-1]])
    idata = sample(model)
    assert not describe_populations(idata, model)
    mu, sigma = np.meshgrid(np.linspace(1.5, 2.5, 120), np.geomspace(0.01, 1, 200))
    weights = np.exp(exact(mu[..., None], sigma[..., None]).sum(-1) + stats.norm.logpdf(mu, 2))
    weights /= weights.sum()
    for name, grid in (("mu", mu), ("sigma", sigma)):
        assert idata.posterior[name].mean() == pytest.approx((weights * grid).sum(), abs=0.004)

    pull = ERRORS**2 / (ERRORS**2 + sigma[..., None] ** 2)
    wanted = (weights[..., None] * (SEEN + pull * (mu[..., None] - SEEN))).sum((0, 1))
    shrunk = px.shrink(idata, model=model, random_seed=0)
    np.testing.assert_allclose(shrunk["value"].mean(("chain", "draw")), wanted, atol=0.03)
    w = stats.norm.pdf(draws(), (weights * mu).sum(), (weights * sigma).sum())
    effective = idata["population/p"]["effective_draws"][:-1]
    np.testing.assert_allclose(effective, (w.sum(1) ** 2 / (w**2).sum(1))[:-1], rtol=0.1)

    idata.to_netcdf(tmp_path / "population.nc")
    (ax,) = px.plot_population(xr.open_datatree(tmp_path / "population.nc")).axes
    x, y = ax.lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.03)
    assert x[y.argmax()] == pytest.approx((weights * mu).sum(), abs=0.03)


@pytest.mark.filterwarnings("ignore::pmxray.ConvergenceWarning")
def test_too_few_draws_for_a_narrow_population_are_reported():
    rng = np.random.default_rng(1)
    model = normal_model(rng.normal(rng.normal(2, 0.5, (N, 1)), 0.5, (N, 25)))
    idata = sample(model)
    assert idata.posterior["sigma"].min() > 0.02
    assert "too few draws" in describe_populations(idata, model)[0]


def test_histogram_is_a_distribution_with_a_gradient():
    edges, weights = np.array([0, 1, 3, 3.5]), np.array([0.2, 0.5, 0.3])
    dist, x = px.Histogram.dist(edges, weights), np.array([-1, 0, 0.5, 1, 3.2, 4])
    reference = stats.rv_histogram((weights, edges), density=False)
    np.testing.assert_allclose(np.exp(value(pm.logp(dist, x))), reference.pdf(x))
    np.testing.assert_allclose(np.exp(value(pm.logcdf(dist, x))), reference.cdf(x), atol=1e-12)
    random = pm.draw(
        px.Histogram.dist(edges, weights, size=2000), random_seed=0, mode="FAST_COMPILE"
    )
    assert stats.kstest(random, reference.cdf).pvalue > 0.01
    with pm.Model() as model:
        dist = px.Histogram.dist(edges, pm.Dirichlet("w", np.ones(3)))
        px.Population("p", dist, draws(100), log_prior=0)
    assert np.isfinite(
        CompiledModel(model).tempered_gradient(np.zeros((1, 2)), np.ones(1))[1]
    ).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_prior": None}, "interim prior of value is not known"),
        ({"bounds": (2, 3)}, "Source 0 has draws outside"),
        ({"log_prior": np.zeros(3)}, "log_prior has shape"),
        ({"dist": pm.Normal.dist(np.zeros(7))}, "one for each of 60 sources"),
        ({"dist": pm.Normal.dist(np.where(COLUMN > 0, np.nan, 2))}, "NaN for some sources"),
        ({"selection": lambda x: x}, "between 0 and 1"),
        ({"selection": {"value": [1.0]}}, "columns"),
        ({"fits": {"a": draws(9)}, "var": "b"}, "var must be among"),
        ({"fits": [[1.0], []]}, "Source 1 has no draws"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        terms(**{"dist": pm.Normal.dist(), "fits": draws(50), "log_prior": 0} | options)

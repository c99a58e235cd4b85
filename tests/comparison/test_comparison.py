import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pmxray as px
from tests.fits import observe, power_law_model, sample

QUIET = {"random_seed": 0, "progressbar": False}
DATA = np.array([0.3, -0.5, 1.1, 0.2, 0.8, -0.1, 0.6, 0.0])


def mean_model(data=DATA, errors=1.0, centre=0.0, width=10.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", centre, width), errors, observed=data)
    return model, sample(model)


def exact_loo(data, errors):
    precisions = np.broadcast_to(errors, data.shape) ** -2.0
    variance = 1 / (0.01 + precisions.sum() - precisions)
    mean = variance * (precisions @ data - precisions * data)
    return stats.norm.logpdf(data, mean, np.sqrt(variance + 1 / precisions))


def test_loo_refits_the_bins_that_importance_sampling_cannot_do():
    errors = np.array([0.05, *np.ones(7)])
    model, idata = mean_model(errors=errors)
    assert px.loo(idata, model=model, refit=False, **QUIET).warning
    result = px.loo(idata, model=model, **QUIET)
    assert not result.warning
    np.testing.assert_allclose(result.elpd_i[1:], exact_loo(DATA, errors)[1:], atol=0.01)
    assert result.elpd == pytest.approx(exact_loo(DATA, errors).sum(), abs=0.1)


def test_many_influential_bins_share_refits():
    data = np.linspace(-1, 1, 12)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=12), 0.15, observed=data)
    result = px.loo(sample(model), model=model, **QUIET)
    refitted = result.pareto_k.values == 0
    assert refitted.sum() > 10
    exact = stats.norm.logpdf(data, 0, np.hypot(1, 0.15))
    np.testing.assert_allclose(result.elpd_i[refitted], exact[refitted], atol=0.2)


def test_loo_of_many_bins_is_arviz_s_and_the_exact_one():
    data = np.random.default_rng(0).normal(size=800)
    model, idata = mean_model(data)
    result = px.loo(idata, model=model, **QUIET)
    terms = stats.norm.logpdf(data, idata.posterior["mean"].values[..., None])
    idata["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "y_dim_0"), terms)})
    theirs = az.loo(idata, pointwise=True)
    np.testing.assert_allclose(result.elpd_i, theirs.elpd_i, atol=1e-4)
    np.testing.assert_allclose(result.elpd_i, exact_loo(data, 1.0), atol=0.005)
    np.testing.assert_allclose(np.exp(result.log_weights).sum(["chain", "draw"]), 1)
    assert (result.n_data_points, result.p) == (800, pytest.approx(theirs.p, abs=0.01))
    assert az.compare({"a": result, "b": result})["elpd_diff"].tolist() == [0, 0]


def test_loo_covers_every_spectrum():
    with pm.Model() as model:
        source = px.powerlaw(pm.Uniform("gamma", 0, 4), px.LogUniform("norm", 1e-8, 1))
        specs = [observe(px.powerlaw(2, 1e-4), seed=i, background=1e-5) for i in range(3)]
        for i, spec in enumerate(specs):
            px.Counts(f"ccd{i}", source, spec)
        idata = sample(model)
        assert px.loo(idata, **QUIET).n_data_points == 3 * len(specs[0].counts)
        assert list(px.loo(idata, by="spectrum", **QUIET).elpd_i["spectrum"]) == [
            f"ccd{i}" for i in range(3)
        ]
        with pytest.raises(ValueError, match="'star'"):
            px.loo(idata, by="star", **QUIET)


def test_the_table_matches_closed_forms():
    fits = {"far": mean_model(centre=3, width=1), "wide": mean_model()}
    table = px.compare(fits, prior_odds={"far": 0.5}, **QUIET)
    n, wide = len(DATA), table.loc["wide"]
    log_z = [
        stats.multivariate_normal(np.full(n, centre), np.eye(n) + width**2).logpdf(DATA)
        for centre, width in [(0, 10), (3, 1)]
    ]
    assert list(table.index) == ["wide", "far"]
    np.testing.assert_allclose(table.log_z, log_z, atol=0.02)
    np.testing.assert_allclose(table.log_z_laplace, log_z, atol=1e-6)
    assert table.log_bayes_factor["far"] == pytest.approx(log_z[1] - log_z[0], abs=0.03)
    assert wide.probability == pytest.approx(1 / (1 + 0.5 * np.exp(log_z[1] - log_z[0])), abs=0.01)
    deviance = -2 * stats.norm.logpdf(DATA, DATA.mean()).sum()
    assert wide.aic == pytest.approx(deviance + 2, abs=1e-4)
    assert wide.bic == pytest.approx(deviance + np.log(n), abs=1e-4)
    assert wide.dic == pytest.approx(deviance + 2, abs=0.2)
    assert wide.elpd_loo == pytest.approx(exact_loo(DATA, 1.0).sum(), abs=0.05)
    assert wide.waic == pytest.approx(-2 * wide.elpd_loo, abs=0.1)


def test_absorption_is_preferred_where_it_is_real():
    spec = observe(px.tbabs(0.3) * px.powerlaw(2, 1e-4), background=1e-5)
    with pm.Model() as absorbed:
        source = px.powerlaw(pm.Uniform("gamma", 0, 4), px.LogUniform("norm", 1e-8, 1))
        px.Counts("renamed", px.tbabs(px.LogUniform("nh", 0.01, 100)) * source, spec)
    models = {"bare": power_law_model(spec), "absorbed": absorbed}
    fits = {name: (model, sample(model)) for name, model in models.items()}
    table = px.compare(fits, **QUIET)
    bare, better = (px.loo(idata, model=m, **QUIET).elpd_i.values for m, idata in fits.values())
    assert table.probability["absorbed"] > 0.999
    assert table.elpd_diff["bare"] == pytest.approx((bare - better).sum(), abs=1)
    error = (bare - better).std() * len(bare) ** 0.5
    assert table.elpd_diff_error["bare"] == pytest.approx(error, abs=1)
    assert (table.aic.idxmin(), table.waic.idxmin()) == ("absorbed", "absorbed")


@pytest.mark.parametrize("change", ["data", "binning", "range", "ignore", "profile"])
def test_models_of_different_data_are_refused(change):
    spec = observe(px.powerlaw(2, 1e-4), background=2e-5)
    other = {
        "data": observe(px.powerlaw(2, 1e-4), seed=2, background=2e-5),
        "binning": spec.group(width=16),
        "range": spec.notice(1, 8),
    }.get(change)
    changed = power_law_model(other) if other else power_law_model(spec, background=change)
    with pytest.raises(ValueError, match="cannot be compared"):
        px.compare({"a": (power_law_model(spec), None), "b": (changed, None)})


def test_a_background_model_can_be_compared_with_itself_frozen():
    spec, fits = observe(px.powerlaw(2, 1e-4), width=32, background=px.powerlaw(1, 1e-5)), {}
    for name in "free", "frozen":
        with pm.Model() as model:
            sky = px.powerlaw(1, px.LogUniform("sky", 1e-8, 1) if name == "free" else 1e-5)
            px.Counts("ccd", px.powerlaw(2, px.LogUniform("norm", 1e-8, 1)), spec, background=sky)
        fits[name] = model, sample(model)
    assert px.compare(fits, **QUIET).index[0] == "frozen"


def test_without_an_off_spectrum_a_background_model_can_be_tested():
    spec = observe(px.powerlaw(2, 1e-4))
    flat = px.particle_background(px.powerlaw(0, 1e-2))
    models = {
        "none": power_law_model(spec, background=False),
        "flat": power_law_model(spec, background=flat),
    }
    table = px.compare({name: (x, sample(x)) for name, x in models.items()}, progressbar=False)
    assert table.probability["none"] > 0.99


def test_a_result_from_before_set_data_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean") + pm.Data("offset", 0.0), observed=DATA)
        idata = sample(model)
        pm.set_data({"offset": 2.0})
        with pytest.raises(ValueError, match="data for offset"):
            px.loo(idata, **QUIET)


def test_a_result_of_another_model_of_the_same_data_is_refused():
    with pytest.raises(ValueError, match="another model"):
        px.loo(mean_model()[1], model=mean_model(errors=2.0)[0], **QUIET)


def gaussian_bits(mean, width, prior_mean, prior_width):
    distance = (width**2 + (mean - prior_mean) ** 2) / prior_width**2
    return (np.log(prior_width / width) + (distance - 1) / 2) / np.log(2)


def test_information_gain_matches_closed_forms():
    with pm.Model() as model:
        pm.Normal("a", pm.Normal("far"), 1e-3, observed=6)
        pm.Normal("b", pm.Normal("child", pm.Normal("parent", 0, 0.6), 0.8), 1e-3, observed=1)
        pm.Uniform("unseen", shape=1)
    bits = px.information_gain(sample(model), model=model, random_seed=0)
    far, child = gaussian_bits(6, 1e-3, 0, 1), gaussian_bits(1, 1e-3, 0, 1)
    expected = [far, gaussian_bits(0.36, 0.48, 0, 0.6), child, 0, far + child]
    assert list(bits.index) == ["far", "parent", "child", "unseen[0]", "total"]
    np.testing.assert_allclose(bits, expected, atol=0.1)


def test_prior_sensitivity_finds_a_conflict_only_where_there_is_one():
    (tight, pulled), (wide, free) = mean_model(centre=2, width=0.3), mean_model()
    assert "conflict" in px.prior_sensitivity(pulled, model=tight).loc["mean", "diagnosis"]
    assert px.prior_sensitivity(free, model=wide).loc["mean", "prior"] < 0.01


def test_flat_priors_and_constant_bins_are_harmless():
    with power_law_model(observe(px.powerlaw(2, 1e-4))) as model:
        pm.Normal("unrelated", observed=[0.5])
        idata = sample(model)
        assert (px.prior_sensitivity(idata)["prior"] == 0).all()
        assert px.loo(idata, **QUIET).elpd_i[-1] == pytest.approx(stats.norm.logpdf(0.5))


def test_upper_limits_and_equivalence():
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0, 50)
        pm.Poisson("n", rate, observed=0)
    idata = sample(model, draws=10_000)
    assert px.upper_limit("rate", idata) == pytest.approx(-np.log(0.1), rel=0.03)
    assert px.upper_limit(2 * rate, idata, 0.95) == pytest.approx(-2 * np.log(0.05), rel=0.03)
    assert px.rope_probability("rate", idata, 0, 1) == pytest.approx(1 - np.exp(-1), abs=0.01)
    with pytest.raises(ValueError, match="got 90"):
        px.upper_limit("rate", idata, 90)

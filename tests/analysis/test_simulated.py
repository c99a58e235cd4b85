"""The bootstrap, goodness of fit, calibration and forecasts."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pmxray as px
from pmxray.analysis.goodness import cstat_moments
from pmxray.inference.fitting.search import Refitter
from tests.fits import power_law_counts, sample
from tests.kinds import (
    KINDS,
    QUIET,
    TRUTH,
    kind_model,
    model_of,
    small_ccd,
    spectrum,
    stack_model,
    with_line,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("kind", KINDS)
def test_simulations_of_every_likelihood_scatter_as_its_covariance_says(kind):
    with kind_model(kind):
        fit = px.best_fit(**QUIET)
        result = px.bootstrap(400, fit, **QUIET)
        longer = px.forecast([8e3], fit, 400, **QUIET)
        assert 0.005 < px.goodness(fit, 200, **QUIET).p_value < 0.995
    assert result.failed == 0 == longer.failed
    for name in TRUTH:
        error = fit.covariance.loc[name, name].item() ** 0.5
        assert abs(result[name].mean() - fit[name]) < 0.3 * error
        assert result[name].std() == pytest.approx(error, rel=0.13)
        assert longer.error.sel(parameter=name).item() == pytest.approx(error / 2, rel=0.17)
        assert abs(longer.interval.sel(parameter=name).mean() - fit[name]) < 0.3 * error


def test_the_thresholds_of_a_bright_source_are_those_of_chi_squared():
    result = px.bootstrap(
        2000, TRUTH, prob=0.9, profile="gamma", model=kind_model("poisson"), **QUIET
    )
    assert result.threshold.values == pytest.approx(stats.chi2.ppf(0.9, [2, 1]), rel=0.1)
    assert result.interval.loc["gamma"].values == pytest.approx(result.gamma.quantile([0.05, 0.95]))


def test_other_observations_are_drawn_again_and_stacks_keep_their_labels():
    with pm.Model():
        pm.Normal("measured", pm.Uniform("z", -9, 9), 0.5, observed=[1.0, 2.0, 3.0, 2.0])
        assert px.bootstrap(400, **QUIET).z.std() == pytest.approx(0.25, rel=0.1)
    with stack_model()[0]:
        assert px.bootstrap(20, **QUIET).gamma.sel(source="b").mean() == pytest.approx(1.8, abs=0.1)
        assert px.goodness(50, **QUIET).p_value > 0.02


def test_the_moments_of_cstat_are_those_of_a_direct_sum():
    mean, counts = np.geomspace(1e-4, 3e3, 57), np.arange(4000)[:, None]
    cstat, probability = 2 * special.kl_div(counts, mean), stats.poisson.pmf(counts, mean)
    expected = (probability * cstat).sum(axis=0)
    variance = (probability * cstat**2).sum(axis=0) - expected**2
    np.testing.assert_allclose(cstat_moments(mean), [expected, variance], rtol=2e-4)


def test_goodness_is_uniform_for_a_true_model_with_few_counts():
    models = (model_of(spectrum(exposure=40, seed=seed)) for seed in range(25))
    p = [
        px.goodness(49, model=x, random_seed=i, progressbar=False).p_value
        for i, x in enumerate(models)
    ]
    assert stats.kstest(p, "uniform").pvalue > 0.02


def test_a_wrong_model_fails_even_with_fewer_on_counts_than_scaled_off_counts():
    spec = spectrum(px.bbody(0.8, 1e-4), 300, background=2e-3, background_scale=2)
    assert (spec.counts < 2 * spec.background.counts).any()
    with (model := model_of(spec)):
        result = px.goodness(sample(model, draws=100), 199, **QUIET)
    assert result.p_value == result.predictive_p_value == 1 / 200
    assert result.cstat > result.expected_cstat + 3 * result.cstat_variance**0.5


def nested(spec):
    with pm.Model() as null:
        px.Counts("ccd", px.powerlaw(1.8, px.LogUniform("norm", 1e-8, 1)), spec)
    return null, model_of(spec)


def test_calibration_gives_chi_squared_where_wilks_theorem_holds():
    spec = spectrum()
    null, alternative = nested(spec)
    truth = {"gamma": 1.86, "norm": 1e-3}
    result = px.calibrate(
        null, alternative, 2000, false_positive_rate=0.05, alternative_fit=truth, **QUIET
    )
    assert stats.kstest(result.simulated.loc["null"], stats.chi2(1).cdf).pvalue > 0.01
    assert result.p_value == pytest.approx(stats.chi2.sf(result.observed, 1), abs=0.03)
    assert result.threshold == pytest.approx(3.84, rel=0.12)
    true, other = 1e-3 * power_law_counts(spec, np.array([1.86, 1.8]))
    distance = 2 * special.kl_div(true, other * true.sum() / other.sum()).sum()
    assert result.power == pytest.approx(stats.ncx2.sf(result.threshold, 1, distance), abs=0.03)
    table = result.confusion
    np.testing.assert_allclose(table.sum("decision"), 1)
    assert table.loc["null", "alternative"] == pytest.approx(0.05, abs=0.002)
    assert table.loc["alternative", "null"] == pytest.approx(0.05, abs=0.002)

    planned = px.forecast(
        [2e3, 8e3], truth, 1000, null=null, false_positive_rate=0.05, model=alternative, **QUIET
    )
    expected = stats.ncx2.sf(3.84, 1, distance * np.array([1, 4]))
    np.testing.assert_allclose(planned.power, expected, atol=0.06)


def test_a_line_pays_for_its_unknown_energy_on_any_executor():
    spec = spectrum(px.powerlaw(**TRUTH) + px.gaussian(5, 0.05, 5e-5), background=2e-3)
    models = model_of(spec), model_of(spec, extra=with_line)
    result = px.calibrate(*models, 300, **QUIET)
    assert result.p_value == 1 / 301 and result.power > 0.95 and not result.failed.any()
    assert result.simulated.min() > -1e-2
    # At a known energy the median would be 0, and the threshold 5.4.
    assert result.simulated.loc["null"].median() > 2 and 8 < result.threshold < 17

    class Remote:
        _max_workers = 1

        def submit(self, *call):
            return pool.submit(*cloudpickle.loads(cloudpickle.dumps(call)))

    with ThreadPoolExecutor(1) as pool:
        xr.testing.assert_allclose(px.calibrate(*models, 300, executor=Remote(), **QUIET), result)


def test_simulated_bayes_factors_are_those_of_the_evidence():
    null, alternative = nested(spectrum())
    far = {"gamma": 2.3}
    result = px.calibrate(
        null, alternative, 3, statistic="bayes_factor", alternative_fit=far, **QUIET
    )
    log_z = [px.evidence(sample(model, draws=250)).log_z for model in (null, alternative)]
    assert result.observed == pytest.approx(log_z[1] - log_z[0], abs=0.15)
    assert (result.simulated.loc["null"] < 0).all() and (
        result.simulated.loc["alternative"] > 50
    ).all()
    assert result.simulated.loc["alternative"].std() > 1


def test_failed_refits_are_counted_and_count_against_a_detection(monkeypatch):
    refit = Refitter.__call__

    def failing(self, data, *starts):
        if len(data.rows) == 50:  # the last batch
            raise FloatingPointError("broken")
        return refit(self, data, *starts)

    monkeypatch.setattr(Refitter, "__call__", failing)
    with pytest.warns(px.ConvergenceWarning, match="50 of 300 refits failed.*broken"):
        result = px.calibrate(*nested(spectrum(px.powerlaw(2.5, 1e-3))), 300, **QUIET)
    assert result.failed.values.tolist() == [50, 50]
    assert result.p_value == 51 / 301 and result.threshold == np.inf


def test_mistakes_are_named():
    spec, model = spectrum(background=5e-3), kind_model("poisson")
    with pytest.raises(ValueError, match="must observe the same counts"):
        px.calibrate(model, model_of(spectrum(seed=2)))
    with pytest.raises(ValueError, match="treat the background alike"):
        px.calibrate(model_of(spec), model_of(spec, "profile"))
    with pytest.raises(ValueError, match="false_positive_rate must lie between"):
        px.calibrate(model, model, false_positive_rate=5)
    with pytest.raises(ValueError, match="number of simulations"):
        px.bootstrap(0, model=model, **QUIET)
    with pytest.raises(ValueError, match="exposures in seconds"):
        px.forecast([0, 1e3], model=model)


def test_goodness_sees_a_misfit_that_a_gaussian_background_could_absorb():
    rng, arrays, ccd = np.random.default_rng(0), px.Spectrum.from_arrays, small_ccd()
    errors = np.where(np.arange(64) > 30, 300.0, 1.0)
    off = arrays(
        rng.normal(2000 + 2 * errors * (np.arange(64) > 30) * (-1) ** np.arange(64), errors),
        ccd,
        2e3,
        errors=errors,
    )
    on = spectrum(background=1.0).channel_counts
    model = model_of(arrays(on, ccd, 2e3, background=off).notice(0.5, 12))
    assert px.goodness(n=200, model=model, **QUIET).p_value < 0.01

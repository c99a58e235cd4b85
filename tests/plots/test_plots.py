from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pmxray as px
from pmxray.analysis.folded import folded_spectra
from pmxray.analysis.residuals import Bins, residuals
from tests.fits import sample
from tests.kinds import KINDS, QUIET, TRUTH, kind_model, model_of, spectrum, stack_model, with_line

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@cache
def line_fit():
    spec = spectrum(px.powerlaw(**TRUTH) + px.gaussian(5, 0.05, 5e-5), background=2e-3)
    model = model_of(spec, extra=with_line)
    return spec, model, sample(model, draws=100)


def points(ax, index=0):
    return ax.containers[index].lines[0].get_ydata().astype(float)


def legend(figure):
    return [x.get_text() for x in figure.axes[0].get_legend().get_texts()]


def test_a_saved_result_plots_alone_as_it_does_with_its_model(tmp_path):
    spec, model, idata = line_fit()
    idata.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_datatree(tmp_path / "fit.nc")
    figure = px.plot_fit(saved, min_counts=0)
    rate = spec.counts / spec.bin_width / spec.exposure
    np.testing.assert_allclose(points(figure.axes[0]), rate)
    assert legend(figure) == ["ccd", "model, 90% band", "powerlaw", "gaussian", "background"]
    (stored,) = folded_spectra(saved)
    np.testing.assert_allclose(stored["terms"].sum(axis=0), stored["source"].mean(axis=0), 0.05)
    for plot in (px.plot_model, px.plot_ppc, px.plot_qq, px.plot_corner, px.plot_background):
        plot(saved).savefig(tmp_path / "plot.png", dpi=30)

    plain = saved.drop_nodes("expected_counts")
    with pytest.raises(ValueError, match="pass model="):
        px.plot_fit(plain)
    again = px.plot_fit(plain, min_counts=0, model=model)
    np.testing.assert_allclose(points(again.axes[1]), points(figure.axes[1]))
    with pytest.raises(ValueError, match="not sampled on the model's data"):
        px.plot_fit(plain, model=model_of(spectrum(seed=5), extra=with_line))


@pytest.mark.parametrize("kind", KINDS)
def test_every_likelihood_has_residuals_of_unit_size(kind):
    with kind_model(kind):
        fit = px.best_fit(**QUIET)
        z = points(px.plot_fit(fit, min_counts=0).axes[1])
        assert abs(z.mean()) < 0.4 and 0.7 < z.std() < 1.3
        assert len(px.plot_qq(fit).axes) == len(px.plot_ppc(fit).axes) == 2
        if kind in ("poisson", "net"):
            with pytest.raises(ValueError, match="no off spectrum"):
                px.plot_background(fit)
        else:
            assert np.isfinite(points(px.plot_background(fit).axes[1])).all()


def test_residuals_hold_for_a_count_a_bin_and_empty_bins_are_shown():
    response = px.demo_response("ccd", channels=4096)
    spec = px.simulate(px.powerlaw(0, 1e-3), response, 600, random_seed=1).notice(1, 5)
    with model_of(spec):
        fit = px.best_fit(**QUIET)
        (stored,), ax = folded_spectra(fit), px.plot_fit(fit, min_counts=0).axes[0]
    z = residuals(stored, Bins.of_fit(stored, 0))
    assert abs(z.mean()) < 0.08 and np.mean(abs(z) > 2.58) < 0.015
    limits = points(ax, 1)
    assert np.array_equal(np.isfinite(limits), spec.counts == 0) and (spec.counts == 0).sum() > 200
    np.testing.assert_allclose(np.nanmax(limits * spec.bin_width * spec.exposure), 1.841, 1e-3)


def test_display_bins_keep_the_counts_and_stop_at_gaps():
    spec = spectrum(exposure=30).ignore(2, 3)
    with (model := model_of(spec)):
        (stored,) = folded_spectra(px.best_fit(**QUIET))
    bins = Bins.of_fit(stored, 1e9)
    assert bins.sum(stored["counts"]).sum() == spec.counts.sum()
    assert not ((bins.lo < 2.5) & (bins.hi > 2.5)).any()
    prior = px.plot_ppc(group="prior", model=model)
    assert prior.axes[0].get_ylim()[1] > 100 * np.nanmax(points(prior.axes[0]))


def test_a_spectrum_without_counts_and_an_awkward_name_plot(tmp_path):
    with pm.Model() as model:
        source = px.powerlaw(2, px.LogUniform("a$b_^$", 1e-8, 1))
        px.Counts("_pn $^$", source, spectrum(exposure=1e-4))
    idata = sample(model, draws=50)
    assert legend(px.plot_fit(idata))[0] == r"_pn \$^\$"
    for plot in (px.plot_fit, px.plot_ppc, px.plot_qq, px.plot_corner, px.plot_model):
        plot(idata).savefig(tmp_path / "plot.png", dpi=30)


def test_one_source_of_a_stack_is_drawn_without_its_padding():
    model, specs = stack_model()
    idata, spec = sample(model, draws=50), specs["b"]
    figure = px.plot_fit(idata, source="b", min_counts=0)
    np.testing.assert_allclose(points(figure.axes[0]), spec.counts / spec.bin_width / spec.exposure)
    for plot in (px.plot_ppc, px.plot_qq, px.plot_background):
        assert legend(plot(idata, source="b"))[0].startswith("ccd b")
    with pytest.raises(ValueError, match="source= must be one of 'a', 'b'"):
        px.plot_fit(idata)


@pytest.mark.parametrize(
    ("kind", "unit", "expected"),
    [
        ("photon", "keV", lambda x: x**-2),
        ("energy", "keV", lambda x: 1 / x),
        ("E2", "keV", np.ones_like),
        ("photon", "angstrom", lambda x: np.ones_like(x) / 12.398),
        ("energy", "angstrom", lambda x: 1 / x),
        ("E2", "angstrom", np.ones_like),
    ],
)
def test_the_unfolded_model_has_the_right_units(kind, unit, expected):
    _, ax = plt.subplots()
    assert px.plot_model(px.powerlaw(2, 1), kind=kind, unit=unit, ax=ax) is ax.figure
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, expected(x), 1e-4)


def test_the_corner_has_log_axes_for_log_uniform_priors_and_quotes_the_interval():
    _, _, idata = line_fit()
    axes = np.reshape(px.plot_corner(idata, ["gamma", "norm"]).axes, (2, 2))
    assert (axes[1, 0].get_xscale(), axes[1, 0].get_yscale()) == ("linear", "log")
    assert f"${idata.posterior['gamma'].median():.3f}^" in axes[0, 0].get_title()


def test_responses_and_calibrations():
    response = px.demo_response("calorimeter", channels=2000)
    area = px.plot_response(response).axes[0].patches[0].get_data().values
    np.testing.assert_allclose(area, response.area * response.matrix.sum(axis=0), 1e-5)
    spec, model, _ = line_fit()
    result = px.calibrate(model_of(spec), model, 30, **QUIET)
    bars = px.plot_calibration(result).axes[0].patches
    assert [x.get_data().values.sum() for x in bars] == [30, 30]
    assert "observed, p = " in legend(px.plot_calibration(px.goodness(30, model=model, **QUIET)))[1]

"""What earlier releases stored opens whole."""

import shutil
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pmxray as px
from tests.fits import sample
from tests.stored.make import QUIET, SPECTRA, build, survey

pytestmark = pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("format*")))


def test_a_saved_result_plots_and_belongs_to_its_model(folder):
    with xr.open_datatree(folder / "result.nc") as idata:
        model = build(SPECTRA["a"])
        for plot in px.plot_fit, px.plot_background, px.plot_model, px.plot_ppc:
            assert plot(idata).axes[0].has_data()
        assert px.evidence(idata).log_z == pytest.approx(px.evidence(sample(model)).log_z, abs=0.1)
        flux = px.evaluate(model["flux"], idata)
        np.testing.assert_allclose(flux, idata.posterior["flux"], rtol=1e-5)
        assert np.isfinite(px.draws_table(idata, model=model)["statistic"]).all()
        with pytest.raises(ValueError, match="not sampled on the model's data"):
            px.draws_table(idata, model=build(SPECTRA["b"]))


def test_a_survey_resumes_without_a_fit(folder, tmp_path):
    shutil.copytree(folder / "survey", tmp_path / "survey")
    files = {x: x.stat().st_ino for x in (tmp_path / "survey" / "sources").iterdir()}
    fits = survey(tmp_path / "survey")
    assert files == {x: x.stat().st_ino for x in files}
    with xr.open_datatree(folder / "fits.nc") as saved:
        xr.testing.assert_equal(fits, saved)
        assert list(px.catalog(saved)["source"]) == list(SPECTRA)
        with pm.Model():
            px.Population("agn", pm.Normal.dist(pm.Normal("mean", 2, 1), 0.5), saved, "gamma")
            mean = px.sample(**QUIET).posterior["mean"].mean().item()
        assert mean == pytest.approx(saved.posterior["gamma"].mean().item(), abs=0.1)


def test_a_background_basis_loads(folder):
    saved, new = (
        px.BackgroundBasis.load(folder / "basis.npz"),
        px.BackgroundBasis.learn(SPECTRA.values()),
    )
    np.testing.assert_allclose(saved.mean, new.mean)

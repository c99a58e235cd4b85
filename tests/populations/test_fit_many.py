import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table
from scipy import stats

import pmxray as px
from pmxray.analysis.folded import folded_spectra
from pmxray.inference import program
from pmxray.inference.survey import source as source_module
from pmxray.inference.survey.catalogs import match_rows
from tests.fits import power_law_counts, sample
from tests.populations.surveys import build, coarse, spectra

SPECTRA = spectra([1.5, 2.0, 2.5])


def fit(model=build, sources=SPECTRA, **options):
    options = {"draws": 200, "random_seed": 1, "progressbar": False} | options
    return px.fit_many(model, sources, **({} if "executor" in options else {"cores": 1}) | options)


@pytest.fixture
def fitted(monkeypatch):
    """A list that grows by one with each source that is really fitted."""
    calls, integrate = [], source_module.integrate
    monkeypatch.setattr(
        source_module, "integrate", lambda *x, **y: calls.append(1) or integrate(*x, **y)
    )
    return calls


def test_draws_evidence_and_catalogue_match_a_grid(tmp_path):
    fits = fit(draws=2000)
    fits.to_netcdf(tmp_path / "fits.nc")
    table = px.catalog(xr.open_datatree(tmp_path / "fits.nc"))
    table.write(tmp_path / "table.fits")
    gamma, log_norm = np.linspace(0.002, 3.998, 400), np.linspace(-12.5, -9.5, 200)
    for row, (name, spec) in zip(table, SPECTRA.items(), strict=True):
        expected = np.exp(log_norm)[:, None, None] * power_law_counts(spec, gamma)
        likelihood = np.exp(stats.poisson.logpmf(spec.counts, expected).sum(axis=2))
        evidence = likelihood.mean() * 3 / np.log(1e5)
        median = np.interp(0.5, likelihood.sum(0).cumsum() / likelihood.sum(), gamma + 0.005)
        assert row["source"] == name and row["ess"] > 1500
        assert row["log_evidence"] == pytest.approx(np.log(evidence), abs=0.04)
        assert row["gamma_q50"] == pytest.approx(median, abs=0.015)
    np.testing.assert_allclose(
        fits.log_prior["norm"], -np.log(fits.posterior["norm"] * np.log(1e5))
    )
    np.testing.assert_allclose(fits.bounds["norm"].sel(source="s1"), [1e-7, 1e-2])


def test_files_several_spectra_tabulated_priors_and_a_corrupt_file(tmp_path):
    SPECTRA["s0"].write(tmp_path / "a.pha")
    (tmp_path / "bad.pha").write_text("not FITS")
    sources = {
        "../one": [tmp_path / "a.pha"],
        "bad": [tmp_path / "bad.pha"],
        "two": [str(tmp_path / "a.pha"), lambda: SPECTRA["s1"]],
    }
    grid = np.linspace(0, 3, 31)
    rows = {x: {"pz": stats.norm.pdf(grid, i + 0.5, 0.1), "z": i} for i, x in enumerate(sources)}

    def several(specs, row):
        with pm.Model() as model:
            z = pm.Interpolated("z", grid, row["pz"])
            emission = px.zpowerlw(pm.Uniform("gamma", 0, 4), z, px.LogUniform("norm", 1e-7, 1))
            for i, spec in enumerate(specs):
                px.Counts(f"ccd{i}", (pm.LogNormal("c", 0, 0.1) if i else 1) * emission, spec)
        return model

    with pytest.warns(UserWarning, match="1 of 3 sources failed"):
        fits = fit(several, sources, catalog=rows, out=tmp_path / "out")
    assert list(fits.posterior["source"]) == ["../one", "two"]
    np.testing.assert_allclose(fits.posterior["z"].mean(("chain", "draw")), [0.5, 2.5], atol=0.05)
    assert fits.posterior["c"].isnull().all(("chain", "draw")).values.tolist() == [True, False]
    assert fits.constant_data["z"].values.tolist() == [0, 2]
    table = Table.read(tmp_path / "out" / "catalog.ecsv")
    assert "bad.pha" in table["error"][2] and table["gamma_q50"].mask.tolist() == [0, 0, 1]
    assert len(list((tmp_path / "out" / "sources").iterdir())) == 2


def test_other_responses_and_redshifts_build_no_new_program():
    def obscured(spec, row):
        with pm.Model() as model:
            absorber = px.tbabs(row["gal"]) * px.ztbabs(px.LogUniform("nh", 0.01, 100), row["z"])
            px.Counts("ccd", absorber * px.powerlaw(2, px.LogUniform("norm", 1e-7, 1)), spec)
        return model

    def run(energies, z):
        spec = px.simulate(px.powerlaw(2, 1e-4), coarse(energies, energies), 1e4, random_seed=0)
        fit(obscured, {"a": spec}, catalog={"z": [z], "gal": [z / 30]})
        return program._batched_program.cache_info().misses

    assert run(90, 0.3) == run(110, 1.7)


def test_a_rerun_fits_only_what_has_changed(tmp_path, fitted):
    settings = {"upper": 4, "factor": 2}

    def model(spec):
        with pm.Model() as model:
            gamma = pm.Uniform("gamma", 0, settings["upper"])
            pm.Deterministic("tiny", gamma * settings["factor"] * 1e-14)
            px.Counts("ccd", px.powerlaw(gamma, 2e-5), spec)
        return model

    def refits(sources=SPECTRA, **options):
        fitted.clear()
        result = fit(model, sources, out=tmp_path, **options)
        number = len(fitted)
        if options.get("random_seed", 1):
            xr.testing.assert_identical(result, fit(model, sources, **options))
        return number

    assert (refits(), refits(), refits(random_seed=None)) == (3, 0, 0)
    file = next((tmp_path / "sources").iterdir())
    file.write_bytes(file.read_bytes()[:2000])
    assert refits() == 1
    changed = SPECTRA["s1"].channel_counts + (np.arange(24) == 20)
    assert refits(SPECTRA | {"s1": SPECTRA["s1"].with_counts(changed)}) == 1
    for key in settings:
        settings[key] += 0.001
        assert refits() == 3
    assert (refits(draws=150), refits(draws=150, random_seed=2)) == (3, 3)
    (tmp_path / "survey.json").write_text('{"pmxray_survey_format": 2}')
    with pytest.raises(ValueError, match="format 1"):
        refits()


def test_results_depend_on_neither_order_nor_executor():
    distributed = pytest.importorskip("distributed")
    wanted = fit()
    alone = fit(sources={"s2": SPECTRA["s2"], "twin": SPECTRA["s2"]}).posterior["gamma"]
    assert np.array_equal(alone.sel(source="s2"), wanted.posterior["gamma"].sel(source="s2"))
    assert not np.array_equal(*alone.T)
    with ThreadPoolExecutor(2) as pool:
        xr.testing.assert_identical(fit(executor=pool), wanted)
    address = {"host": "127.0.0.1", "dashboard_address": None}
    address["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **address) as cluster,
        distributed.Client(cluster) as client,
    ):
        for executor in (client, client.get_executor()):
            xr.testing.assert_identical(fit(executor=executor), wanted)


SCRIPT = """
import os, pathlib, time
import pmxray as px
from tests.populations.surveys import build, spectra

def deadly(spec, row):
    if row["name"] == "s1" and not os.path.exists("died"):
        pathlib.Path("died").touch()
        os.kill(os.getpid(), 9)
    if row["name"] == "s4":
        time.sleep(100)
    return build(spec)

sources = spectra([1.5] * 5)
px.fit_many(deadly, sources, {"name": list(sources)}, "out", cores=2, draws=200, random_seed=1)
"""


def test_killing_a_worker_and_then_the_run_loses_nothing(tmp_path, fitted):
    psutil = pytest.importorskip("psutil")
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL
    )
    try:
        while len(list(tmp_path.glob("out/sources/s*.npz"))) < 4 and run.poll() is None:
            time.sleep(0.05)
        workers = psutil.Process(run.pid).children()
    finally:
        run.send_signal(signal.SIGKILL)
        run.wait()
    assert (tmp_path / "died").exists()
    _, alive = psutil.wait_procs(workers, timeout=3)
    assert all(x.status() == psutil.STATUS_ZOMBIE for x in alive)
    sources = spectra([1.5] * 5)
    resumed = fit(sources=sources, out=tmp_path / "out")
    assert len(fitted) == 1
    xr.testing.assert_identical(resumed, fit(sources=sources))


def test_rows_are_matched_by_name():
    columns = {"IAU": ["b ", "c", "a"], "z": [2.0, 3.0, 1.0]}
    frame = pd.DataFrame(columns)
    rows = {"a": {"z": 1.0}, "b": {"z": 2.0}}
    for table in (columns, Table(columns), frame, frame.set_index("IAU"), rows, {"z": [1.0, 2.0]}):
        assert [row["z"] for row in match_rows(table, ["a", "b"])] == [1, 2]
    masked = Table({"id": [7, 5], "n": [5, 7], "z": MaskedColumn([1.0, 2.0], mask=[1, 0])})
    np.testing.assert_equal([row["z"] for row in match_rows(masked, [5, 7])], [2, np.nan])
    for table, message in [
        (columns, "IAU has no 'd'"),
        ({"name": ["a", "a", "d"]}, "several rows for 'a'"),
        ({"name": ["x", "y"]}, "name has no 'a'"),
        ({"z": [1.0]}, "1 rows for 2 sources"),
    ]:
        with pytest.raises(ValueError, match=message):
            match_rows(table, ["a", "d"])


@pytest.mark.parametrize(
    ("names", "table"),
    [
        ([101, 102, 103], pd.DataFrame({"z": [3, 1, 2]}, index=[103, 101, 102])),
        ([1, 2, 3], pd.DataFrame({"z": [3.0, 1.0, 2.0]}, index=[3, 1, 2])),
        ([1, 2, 3], pd.DataFrame({"z": [1, 2, 3]}, index=[0, 2, 3])),
        (["001", "002", "003"], {"z": [3.0, 1.0, 2.0], "SRCID": [3, 1, 2]}),
        ([1, 2, 3], {"XID": [3.0, 1.0, 2.0], "z": [3, 1, 2]}),
        ([501, 502, 503], {"obs": ["0503", "0501", "0502", "0600"], "z": [3, 1, 2, 9]}),
        ([101, 102, 103], {"counts": [40, 101, 7], "z": [1, 2, 3]}),
        ([1, 2, 3], {"z_source": [0.5, 1.0, 0.7], "z": [1, 2, 3]}),
        ([0, 1, 2], {"flag": [0, 0, 1], "z": [1, 2, 3]}),
        (list("abc"), Table({"at": SkyCoord([1, 2, 3], [0, 0, 0], unit="deg"), "z": [1, 2, 3]})),
    ],
)
def test_numbered_sources_get_their_own_rows(names, table):
    assert [row["z"] for row in match_rows(table, names)] == [1, 2, 3]


def test_a_column_that_may_hold_the_names_by_chance_is_not_trusted():
    with pytest.raises(ValueError, match="unclear whether the catalogue's column nobs"):
        match_rows({"nobs": [3, 1, 2], "z": [0.1, 0.2, 0.3]}, [1, 2, 3])
    with pytest.raises(ValueError, match="unclear whether the catalogue's column index"):
        match_rows(pd.DataFrame({"z": [0.9, 0.1, 0.5]}).sort_values("z"), [0, 1, 2])


def test_odd_names_and_columns_survive_and_failures_do_not_hinder_a_cut(tmp_path):
    sources = {Path("a/b"): SPECTRA["s0"], (1, 2): SPECTRA["s1"], "bad": tmp_path / "none.pha"}
    table = pd.DataFrame(
        {"S/N": [5, 6, 7], "error": [0.1, 0.2, 0.3], "n": pd.array([1, None, 3]), "nh": 0}
    )
    with pytest.warns(UserWarning, match="1 of 3"):
        fits = fit(sources=sources, catalog=table, out=tmp_path)
    fits.to_netcdf(tmp_path / "fits.nc")
    found = px.catalog(xr.open_datatree(tmp_path / "fits.nc").isel(source=[1]))
    assert list(found["source"]) == ["(1, 2)", "bad"]
    assert (found["S_N"][0], found["input_error"][0]) == (6, 0.2) and np.isnan(found["n"][0])
    assert "none.pha" in fits["failures"].sel(failure=0)["error"].item()
    assert "none.pha" in fits["failures"]["error"].sel(source="bad").item()
    with pytest.raises(ValueError, match="Several sources have the name 1"):
        fit(sources={1: SPECTRA["s0"], "1": SPECTRA["s1"]})


def test_a_catalogue_of_the_user_s_is_never_replaced(tmp_path):
    (tmp_path / "catalog.ecsv").write_text("mine")
    with pytest.raises(FileExistsError, match="not from a survey"):
        fit(out=tmp_path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]


def test_potentials_are_part_of_the_interim_prior():
    def model(spec):
        with build(spec) as model:
            pm.Potential("prior", pm.logp(pm.Normal.dist(1.4, 0.5), model["gamma"]))
            pm.Potential("tie", -((pm.Normal("c") - 1e4 * model["norm"]) ** 2))
        return model

    fits = fit(model)
    wanted = stats.norm.logpdf(fits.posterior["gamma"], 1.4, 0.5) - np.log(4)
    np.testing.assert_allclose(fits.log_prior["gamma"], wanted, atol=1e-6)
    with pm.Model(), pytest.raises(ValueError, match="interim prior of norm is not known"):
        px.Population("p", pm.LogNormal.dist(-10, 1), fits, "norm")


def test_one_source_of_a_survey_plots():
    fits, spec = fit(), SPECTRA["s1"]
    selected = fits.posterior.to_dataset().sel(source="s1")
    for result, options in (fits, {"source": "s1"}), (selected, {}):
        (spectrum,) = folded_spectra(result, build(spec), **options)
        assert spectrum.total.sum(axis=1).mean() == pytest.approx(spec.counts.sum(), rel=0.02)
    assert px.plot_fit(fits, source="s1", model=build(spec)).axes[0].has_data()
    with pytest.raises(ValueError, match="must name one of the fitted sources"):
        px.plot_fit(fits, model=build(spec))


def test_a_mistake_in_build_is_raised():
    with pytest.raises(RuntimeError, match="build must return a pm.Model"):
        fit(lambda spec: None)


def test_population_of_fits_uses_their_priors_and_shrinks_every_variable():
    fits = fit(sources=spectra(np.linspace(1.6, 2.4, 6)), draws=500)
    with pm.Model() as model:
        dist = pm.Normal.dist(pm.Uniform("mu", 0, 4), 0.1)
        px.Population("agn", dist, fits, "gamma")
    idata = sample(model)
    gamma = fits.posterior["gamma"].sel(chain=0)
    grid = np.linspace(1.5, 2.5, 200)
    likelihood = stats.norm.pdf(gamma, grid[:, None, None], 0.1).mean(axis=1).prod(axis=1)
    wanted = np.average(grid, weights=likelihood)
    assert idata.posterior["mu"].mean() == pytest.approx(wanted, abs=0.005)
    shrunk = px.shrink(idata, model=model, random_seed=0)
    assert shrunk["norm"].dims == ("chain", "draw", "source")
    assert shrunk["gamma"].std() < 0.8 * gamma.std()
    first = {"source": "s0", "chain": 0}
    pairs = [
        set(zip(*(x[k].sel(first).values for k in ("gamma", "norm")), strict=True))
        for x in (shrunk, fits.posterior)
    ]
    assert pairs[0] < pairs[1]

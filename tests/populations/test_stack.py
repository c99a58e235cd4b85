import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from astropy.table import MaskedColumn
from pytensor.graph import ancestors

import pmxray as px
from pmxray.inference.compiled import CompiledModel
from pmxray.likelihood.population.sharing import share_background
from tests.fits import sample, value
from tests.populations.surveys import build, coarse, spectra

GAMMA, Z = np.array([1.5, 1.9, 2.2, 2.6]), np.array([0.1, 0.5, 1.0, 2.0])


def source(gamma=GAMMA, z=Z):
    return px.ztbabs(0.5, z) * px.powerlaw(gamma, 1e-4)


def unlike(grids, kind):
    """Four spectra that differ in all they can."""
    result = {}
    for i, energies in enumerate(grids):
        response = coarse(energies, 24 + 3 * i, 0.04 + 0.01 * i)
        on, off = np.random.default_rng(i).poisson([[9], [2]], (2, len(response.channels))) + [
            [1],
            [0],
        ]
        if kind in ("pgstat", "gaussian"):
            off = px.Spectrum.from_arrays(off, response, 3e4, errors=np.full(len(off), 1.5))
        spec = px.Spectrum.from_arrays(
            on,
            response,
            1e4 * (1 + i),
            errors=np.sqrt(on) if kind == "gaussian" else None,
            background=None if kind == "none" or (kind, i) == ("some", 2) else off,
        )
        result[f"s{i}"] = spec.notice(0.6 + 0.2 * i, 7 - i).group(width=1 + i % 2)
    return result


def log_likelihood(emission, spec, **options):
    with pm.Model() as model:
        rv = px.Counts("ccd", emission, spec, **options)
    return value(pm.logp(rv, model.rvs_to_values[rv])).sum(axis=-1)


@pytest.mark.parametrize("grids", [(40,) * 4, (40, 55, 40, 31)])
@pytest.mark.parametrize("kind", ["none", "all", "some", "pgstat", "gaussian"])
def test_a_stack_has_the_likelihood_of_its_spectra(grids, kind):
    singles = unlike(grids, kind)
    pairs = zip(GAMMA, Z, singles.values(), strict=True)
    wanted = [log_likelihood(source(gamma, z), spec) for gamma, z, spec in pairs]
    np.testing.assert_allclose(log_likelihood(source(), px.stack(singles)), wanted, rtol=1e-6)
    backwards = px.stack(dict(reversed(singles.items())))
    found = log_likelihood(source(GAMMA[::-1], Z[::-1]), backwards)
    np.testing.assert_allclose(found[::-1], wanted, rtol=1e-6)


def joint(singles, **options):
    sources = px.stack(singles)
    with pm.Model(coords=sources.coords) as model:
        gamma = pm.Normal("gamma", pm.Normal("mu", 2, 1), 0.3, dims="source")
        emission = px.powerlaw(gamma, px.LogUniform("norm", 1e-7, 1e-2, dims="source"))
        px.Counts("ccd", emission, sources, **options)
        pm.Deterministic("flux", px.flux(emission, 2, 10), dims="source")
    return model


@pytest.mark.parametrize("kind", ["some", "pgstat"])
def test_the_gradient_matches_differences(kind):
    compiled = CompiledModel(joint(unlike((40, 55, 40, 31), kind)))
    point = np.r_[2, GAMMA, np.full(4, -0.3)]
    steps = 1e-5 * np.eye(len(point))
    ahead, behind = (sum(compiled.log_density(point + x)) for x in (steps, -steps))
    gradient = compiled.tempered_gradient(point[None], np.ones(1))[1][0]
    np.testing.assert_allclose(gradient, (ahead - behind) / 2e-5, rtol=1e-5, atol=1e-4)


def test_the_graph_does_not_grow_and_equal_matrices_are_stored_once():
    def stacked(n):
        singles = {}
        for i in range(n):
            r = coarse(blur=0.05 + 0.01 * (i % 2))
            own = px.Response(r.edges, r.area * (1 + i), r.matrix, None, r.e_min, r.e_max)
            singles[i] = px.Spectrum.from_arrays(np.ones(24), own, 1e3 + i)
        folded = value(px.fold(px.powerlaw(2, 1), px.stack(singles)))
        np.testing.assert_allclose(
            folded[-1], value(px.fold(px.powerlaw(2, 1), singles[n - 1])), 1e-6
        )
        assert len(px.stack(singles).folding.matrices) == 2
        return len(list(ancestors(joint(singles).observed_RVs)))

    assert stacked(4) == stacked(40)


def test_joint_and_two_stage_fits_agree_and_work_source_by_source():
    singles = spectra(np.linspace(1.5, 2.5, 5), background=2e-5)
    singles["s1"] = singles["s1"].group(width=2)
    model = joint(singles)
    idata = sample(model, draws=500)
    fits = px.fit_many(build, singles, cores=1, random_seed=0, progressbar=False)
    with pm.Model() as staged:
        px.Population("p", pm.Normal.dist(pm.Normal("mu", 2, 1), 0.3), fits, "gamma")
    other = sample(staged)
    assert abs(idata.posterior["mu"].mean() - other.posterior["mu"].mean()) < 0.012
    shrunk = px.shrink(other, model=staged, random_seed=0)["gamma"].mean(("chain", "draw"))
    np.testing.assert_allclose(idata.posterior["gamma"].mean(("chain", "draw")), shrunk, atol=0.02)

    assert idata.posterior["flux"].dims == ("chain", "draw", "source")
    assert px.loo(idata, refit=False, model=model).elpd_i.size == 4 * 24 + 12
    assert px.loo(idata, by="source", refit=False, model=model).elpd_i.size == 5
    assert px.plot_fit(idata, source="s1").axes
    assert px.plot_population(idata, "gamma", model=model).axes
    with model:
        options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        some = idata.isel(draw=slice(None, None, 20), missing_dims="ignore")
        predicted = pm.sample_posterior_predictive(some, random_seed=0, **options)
    totals = predicted.posterior_predictive["ccd"].sum("ccd_bin").mean(("chain", "draw"))
    np.testing.assert_allclose(totals, idata.observed_data["ccd"].sum("ccd_bin"), rtol=0.05)


@pytest.mark.filterwarnings("ignore::pmxray.ConvergenceWarning")
def test_nuts_whitens_each_source_and_finds_the_posterior():
    scale = np.geomspace(0.01, 1, 25)
    with pm.Model() as model:
        a, b = pm.Normal("a", shape=25), pm.Normal("b", shape=25)
        pm.Normal("sum", a + b, scale, observed=np.ones(25))
    idata = sample(model, draws=150, chains=1, cores=1)
    assert idata.sample_stats["n_steps"].mean() < 20
    total = idata.posterior["a"].values[0] + idata.posterior["b"].values[0]
    spread = (1 / 2 + scale**-2) ** -0.5
    pulls = (total - spread**2 / scale**2) / spread
    assert abs(pulls.mean()) < 0.06 and pulls.std() == pytest.approx(1, abs=0.06)


def faint(n, slopes=0.0, seed=0):
    """Sources of 10 counts over as much background, with 5 off counts; also its true level."""
    rng, response = np.random.default_rng(seed), coarse()
    empty = px.Spectrum.from_arrays(np.zeros(24), response, 1e3)
    counts = value(px.fold(px.powerlaw(2, 1), empty))
    shape = np.linspace(2, 1, 24) * np.linspace(1, 3, 24) ** np.reshape(slopes, (-1, 1))
    level = 10 * rng.gamma(8, 1 / 8, (n, 1)) * shape / shape.sum(axis=1, keepdims=True)
    on, off = rng.poisson(10 * counts / counts.sum() + level), rng.poisson(level / 2)
    singles = {
        i: px.Spectrum.from_arrays(on[i], response, 1e3, background=off[i], background_scale=2)
        for i in range(n)
    }
    return singles, 10 / counts.sum()


def test_a_shared_background_does_not_bias_many_faint_sources():
    singles, norm = faint(2000)
    sources = px.stack({i: x.notice(0.5 + i % 3 / 10, 8) for i, x in singles.items()})
    factors = np.array([0.97, 1, 1.03])

    def pull(background):
        with pm.Model() as model:
            px.Counts("ccd", px.powerlaw(2, pm.Flat("f") * norm), sources, background)
        low, middle, high = CompiledModel(model).log_density(factors[:, None])[1]
        return (high - low) / 2 / np.sqrt(2 * middle - low - high)

    assert abs(pull("auto")) < 2 < abs(pull("pooled"))


def test_a_shared_background_gives_single_spectra_the_likelihood_of_the_stack():
    singles, norm = faint(300)
    shared = px.SharedBackground.learn(iter(singles.values()))
    together = log_likelihood(px.powerlaw(2, norm), px.stack(singles))
    for i in range(3):
        emission = px.powerlaw(2, norm[i] if np.ndim(norm) else norm)
        alone = log_likelihood(emission, singles[i], background=shared)
        assert alone == pytest.approx(together[i])
        assert alone != pytest.approx(log_likelihood(emission, singles[i]))
    narrow = px.SharedBackground.learn(x.notice(1, 5) for x in singles.values())
    with pytest.raises(ValueError, match="channels that the background was not learnt on"):
        log_likelihood(px.powerlaw(2, 1e-6), singles[0], background=narrow)
    with pytest.raises(ValueError, match="from another detector"):
        shared.expected(
            px.simulate(px.powerlaw(2, 1), px.demo_response("nustar", 24), 1, background=1)
        )
    with pytest.warns(UserWarning, match="too few counts"):
        assert (
            px.SharedBackground.learn({i: singles[i] for i in range(3)}).expected(singles[0])
            is None
        )


@pytest.mark.filterwarnings("ignore::pmxray.ConvergenceWarning")
def test_a_population_warns_when_the_bias_of_pooling_adds_up():
    singles = faint(300)[0]
    shared = px.SharedBackground.learn(singles.values())

    def warnings(background):
        def own(spec):
            with pm.Model() as model:
                px.Counts(
                    "ccd", px.powerlaw(2, px.LogUniform("norm", 1e-7, 1e-4)), spec, background
                )
            return model

        fits = px.fit_many(
            own,
            dict(list(singles.items())[:4]),
            draws=100,
            cores=1,
            progressbar=False,
            random_seed=0,
        )
        with pm.Model() as model:
            many = fits.isel(source=np.arange(2000) % 4)
            px.Population("p", pm.LogNormal.dist(pm.Normal("mean", -13, 2), 1), many, "norm")
        return sample(model, draws=25).attrs["warnings"]

    assert "SharedBackground" in warnings("auto") and "SharedBackground" not in warnings(shared)


def test_backgrounds_that_differ_are_not_shared():
    assert share_background(px.stack(faint(300)[0]), 200).used.mean() > 0.95
    assert share_background(px.stack(faint(300, np.tile([-3, 3], 150))[0]), 200).used.mean() < 0.1
    assert not share_background(px.stack(faint(100)[0]), 200).used.any()
    singles = faint(300)[0]
    singles[7] = singles[7].with_counts(singles[7].channel_counts, 50 * (np.arange(24) > 20))
    used = share_background(px.stack(singles), 200).used
    assert not used[7] and used.mean() > 0.9


def test_intervals_labelled_by_time_plot_after_saving(tmp_path):
    times = pd.date_range("2020", periods=2)
    singles = list(unlike((40,) * 3, "some").values())
    sources = px.stack(dict(zip(times, singles[1:], strict=True)), dim="time")
    with pm.Model(coords=sources.coords):
        px.Counts("ccd", px.powerlaw(2, px.LogUniform("norm", 1e-7, 1, dims="time")), sources)
        px.sample(25, progressbar=False).to_netcdf(tmp_path / "a.nc")
    saved = xr.open_datatree(tmp_path / "a.nc")
    assert px.plot_background(saved, source=times[0]).axes[0].has_data()
    with pytest.raises(ValueError, match="no off spectrum"):
        px.plot_background(saved, source=times[1])


def test_a_masked_redshift_is_refused():
    with pytest.raises(ValueError, match="z must be above -1, but is nan"):
        px.zpowerlw(2, MaskedColumn([1, 0], mask=[False, True]), 1e-4)


def test_refusals():
    singles = unlike((40,) * 4, "all")
    sources = px.stack(singles)
    with pytest.raises(ValueError, match="parameters for 3 sources"):
        px.fold(px.powerlaw(GAMMA[:3], 1), sources)
    with pm.Model(coords={"source": list(singles)[::-1]}), pytest.raises(ValueError, match="order"):
        px.Counts("ccd", source(), sources)
    with pytest.raises(ValueError, match="one stack of each kind"):
        px.stack(singles | {"odd": unlike((40,), "gaussian")["s0"]})
    with pytest.raises(TypeError, match="read_pha"):
        px.stack({"a": "a.pha"})

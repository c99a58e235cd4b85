import time

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py

import pmxray as px
from pmxray.inference import program
from pmxray.inference.template import cut_fixed
from pmxray.likelihood.fold import Fold
from tests.fits import observe, sample, value

TABLE = np.linspace(-1, 2, 100)
GRAPHS = {
    "slices": lambda x: (x[1:] - x[:-1]).cumsum()[::2] ** 2,
    "stack": lambda x: pt.stack([x[0], 2.0, x[2] * x[1]]).prod(),
    "indices": lambda x: pt.set_subtensor(x[[0, 2]], pt.log1p(x[[3, 3]] ** 2)),
    "matrix": lambda x: pt.linalg.solve(x.reshape((2, 2)).T + 9 * np.eye(2), x[:2]),
    "shape": lambda x: pt.ones(x.shape[0]) / x.size + x.max() * pt.arange(4),
    "special": lambda x: pt.softplus(400 * x) + pt.clip(x, -0.3, 1) + pt.erf(x) + (x > 0) + (x > 1),
    "broadcast slice": lambda x: (x[0] * TABLE)[:1] * TABLE,
    "reshape": lambda x: pt.repeat((x[:, None] * TABLE).ravel(), 2).reshape((-1, 5)) ** 2,
    "look-up": lambda x: pt.interp(x, TABLE, TABLE**3) + pt.as_tensor(TABLE)[x.astype(int)],
    "unused": lambda x: pt.exp(np.arange(3.0)),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_batches_match_pytensor_point_by_point(graph, monkeypatch):
    monkeypatch.setattr(program, "_CHUNK_ELEMENTS", 16)
    x, points = pt.vector(shape=(4,)), np.random.default_rng(0).normal(size=(21, 4))
    outputs = [GRAPHS[graph](x).sum(), GRAPHS[graph](x)]
    plain = pytensor.function(
        [x], program.with_gradient([x], outputs), mode="FAST_COMPILE", on_unused_input="ignore"
    )
    found = program.batched([x], outputs, derive=program.with_gradient)(points)
    for ours, theirs in zip(found, zip(*map(plain, points), strict=True), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14)


def test_threads_do_not_mix_the_rows_of_an_op_that_loops(monkeypatch):
    @wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])
    def doubled(x):
        inside.append(1)
        time.sleep(0.001)
        overlaps.append(len(inside) > 1)
        inside.pop()
        return 2 * x

    inside, overlaps = [], []
    doubled.gufunc_signature = "(n)->(n)"
    monkeypatch.setattr(program, "_CHUNK_ELEMENTS", 16)
    x, points = pt.dvector(), np.arange(160.0).reshape(40, 4)
    np.testing.assert_array_equal(
        program.batched([x], [doubled(x)], cores=4)(points)[0], 2 * points
    )
    assert not any(overlaps)


def template(specs, redshift):
    with pm.Model() as model:
        source = px.ztbabs(px.LogUniform("nh", 0.1, 10), redshift) * px.powerlaw(1.9, 1e-4)
        for i, spec in enumerate(specs):
            px.Counts(f"ccd{i}", source, spec)
    compiled = px.CompiledModel(model)
    return cut_fixed([compiled.point], [compiled.log_likelihood])[0]


def test_other_data_and_redshifts_share_a_program():
    specs = [observe(px.powerlaw(2, 1e-4), 1e4 * i, i, width=i, background=1e-5) for i in (2, 3)]
    assert template(specs[:1], 0.3) == template(specs[1:], 0.4)


def test_spectra_on_one_grid_share_their_source():
    specs = [observe(px.powerlaw(2, 1e-4), 1e4 * i, i) for i in (1, 2, 3)]
    one, three = ([str(op) for op, *_ in template(x, 0.3).nodes] for x in (specs[:1], specs))
    assert three.count(str(Fold())) == 3
    assert three.count("Exp") == one.count("Exp")


def test_evaluate_gives_any_tensor_over_the_draws():
    with pm.Model(coords={"band": ["soft", "hard"]}) as model:
        norm = px.LogUniform("norm", 1e-5, 1e-3, dims="band")
        doubled = pm.Deterministic("doubled", 2 * norm, dims="band")
    idata = sample(model, draws=50)
    flux = px.evaluate(px.flux(px.powerlaw(2, doubled), 2, 10), idata)
    assert flux.dims == ("chain", "draw", "band")
    assert list(flux["band"]) == ["soft", "hard"]
    unit = value(px.flux(px.powerlaw(2, 1), 2, 10))
    np.testing.assert_allclose(flux, 2 * unit * idata.posterior["norm"])
    point = idata.posterior.to_dataset().isel(chain=0, draw=3, drop=True)
    np.testing.assert_allclose(px.evaluate(doubled, point), 2 * point["norm"])
    assert (px.evaluate(3.0, idata) == 3).sum() == 200
    with pm.Model(), pytest.raises(ValueError, match="no other"):
        px.evaluate(pm.Normal("other"), idata)

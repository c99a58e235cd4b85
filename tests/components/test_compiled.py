"""The ops that numba compiles in their own way give what NumPy does."""

import numpy as np
import pytensor.tensor as pt
from scipy import special

import pmxray as px
from pmxray.components import simd
from pmxray.inference.program import batched, single, with_gradient


def test_exponentials_over_their_whole_range():
    x = pt.vector()
    ends = [0, 1e-300, -1e-9, -750, 750, -np.inf, np.inf, np.nan]
    points = np.r_[np.linspace(-708, 709, 5001), np.linspace(-1, 1, 101), ends]
    exp, expm1 = single([x], [simd.exp(x), simd.expm1(x)])(points)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(exp, np.exp(points), rtol=2e-13)
        np.testing.assert_allclose(expm1, np.expm1(points), rtol=2e-13)


def test_a_compiled_gradient_matches_the_interpreted_one():
    x, edges = pt.vector(shape=(3,)), np.geomspace(0.3, 10, 201)
    source = px.diskpbb(x[0], x[1], 1) + px.gaussian(6, x[2], 0.01)
    total, point = [(source(edges) * np.cos(edges[1:])).sum()], np.array([1.3, 0.6, 0.2])
    compiled = single([x], total, derive=with_gradient)(point)
    for one, many in zip(
        compiled, batched([x], total, derive=with_gradient)(point[None]), strict=True
    ):
        np.testing.assert_allclose(one, many[0], rtol=1e-9)


def test_each_redshift_of_a_batch_has_its_own_absorption_and_gradient():
    edges, z, nh = np.geomspace(0.3, 9, 150), np.array([0.1, 0.8, 2.0]), pt.vector(shape=(3,))
    together = [px.ztbabs(nh, z)(edges).sum()]
    apart = [sum(px.ztbabs(nh[i], z[i])(edges).sum() for i in range(3))]
    point = np.array([0.3, 4.0, 20.0])
    wanted = batched([nh], apart, derive=with_gradient)(point[None])
    found = batched([nh], together, derive=with_gradient)(point[None])
    for x, y in zip(found, wanted, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-10)


def test_the_error_function_is_scipy_s_everywhere():
    x = np.r_[np.linspace(-9, 9, 2001), -np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(simd.array_erf(x), special.erf(x))
    assert simd.array_erf(np.array(0.5)) == special.erf(0.5)

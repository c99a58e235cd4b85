import inspect
import pickle
import pydoc

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from astropy import units as u

import pmxray as px
from pmxray.inference.program import with_gradient
from tests.components.helpers import finely, function, values

EDGES = np.geomspace(0.5, 10, 31)


def test_sums_and_products_follow_arithmetic():
    absorber, first, second = px.tbabs(0.3), px.powerlaw(2, 1), px.bbody(1, 0.1)
    t, a, b = (values(x, EDGES) for x in (absorber, first, second))
    cases = [
        (absorber * (first + 2 * second) / 4, t * (a + 2 * b) / 4),
        ((0.3 * absorber + (1 - 0.3)) * first, (0.3 * t + 0.7) * a),
        ((1 - absorber) * first - second, (1 - t) * a - b),
        (sum([first, second]), a + b),
        (np.array([1, 2]) * first, [a, 2 * a]),
        (px.constant(2), np.full(30, 2)),
    ]
    for component, expected in cases:
        np.testing.assert_allclose(values(component, EDGES), expected)
    covered = function(lambda f: [((f * absorber + (1 - f)) * (first * f))(EDGES)], 1)
    np.testing.assert_allclose(covered([0.3])[0][0], (0.3 * t + 0.7) * a * 0.3)


def test_terms_distribute_products_and_convolutions():
    inner = px.gsmooth(px.powerlaw(2, 1) + px.gaussian(6.4, 0, 0.1), 0.1)
    source = px.tbabs(0.3) * (px.cflux(inner, 2, 10, -8) + px.bbody(1, 0.1))
    terms = source.terms()
    labels = ["tbabs*cflux*gsmooth(powerlaw)", "tbabs*cflux*gsmooth(gaussian)", "tbabs*bbody"]
    assert [term.label for term in terms] == labels
    np.testing.assert_allclose(sum(values(term, EDGES) for term in terms), values(source, EDGES))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: px.powerlaw(2, 1) * px.bbody(1, 1), "multiply two spectra"),
        (lambda: px.powerlaw(2, 1) + px.tbabs(1), "add tbabs"),
        (lambda: px.powerlaw(2, 1) + 1, "Cannot add 1"),
        (lambda: px.tbabs * px.powerlaw(2, 1), "Call tbabs with its parameters"),
        (lambda: px.powerlaw(2), "needs a value for norm"),
        (lambda: px.powerlaw(2, 1, 3), "too many"),
        (lambda: px.powerlaw(2, 1, slope=3), "no parameter 'slope'"),
        (lambda: px.powerlaw("steep", 1), "must be a number"),
        (lambda: px.gsmooth(0.1, 0), "takes a spectrum first"),
        (lambda: px.partcov(px.powerlaw(2, 1), 0.5), "takes a transmission first"),
        (lambda: px.flux(px.tbabs(1), 2, 10), "Expected a spectrum"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(TypeError, match=message):
        make()


def test_bad_values_are_named():
    with pytest.raises(ValueError, match="choose angr"):
        px.tbabs(1, abund="solar")
    with pytest.raises(ValueError, match="bbody: kt must be above 0 keV, but is -2"):
        px.bbody([1, -2], 1)
    with pytest.raises(ValueError, match="in order"):
        px.powerlaw(2, 1)([1, 3, 2, 4])


def test_repr_shows_parameters_and_abundances():
    source = px.tbabs(pt.scalar("nh")) * px.phabs(0.1) * px.powerlaw(1.7, 1e-3)
    assert repr(source) == (
        "tbabs(nh=nh, abund='wilm') * phabs(nh=0.1, abund='angr', xsect='vern')"
        " * powerlaw(gamma=1.7, norm=0.001)"
    )


def test_parameters_go_by_either_name_and_take_units():
    expected = values(px.pexrav(1.9, 100, 1, 0, 2, 1, 0.45, 1, abund="wilm"), EDGES)
    named = px.pexrav(PhoIndex=1.9, foldE=0.1 * u.MeV, rel_refl=1, metals=2, norm=1, abund="wilm")
    np.testing.assert_allclose(values(named, EDGES), expected)
    assert "metals=2" in repr(px.pexrav(1.9, 100, 1, abund=2, norm=1))


def test_edges_can_be_wavelengths():
    source, angstroms = px.bbody(0.2, 1), np.linspace(6, 30, 9) * u.AA
    kev = angstroms.to_value(u.keV, u.spectral())
    np.testing.assert_allclose(values(source, angstroms), values(source, kev[::-1])[::-1])


def test_one_grid_gives_one_evaluation():
    source = px.tbabs(pt.scalar()) * px.powerlaw(pt.scalar(), 1)
    assert source(EDGES) is source(EDGES.copy())


def test_a_component_survives_pickling():
    source = px.tbabs(0.3) * px.zashift(px.cutoffpl(2, 30, 1), 0.5)
    np.testing.assert_array_equal(
        values(pickle.loads(pickle.dumps(source)), EDGES), values(source, EDGES)
    )


def test_users_functions_are_integrated_and_batched():
    @px.additive
    def shifted(energy, gamma, z, norm=1.0, *, pivot=1.0):
        return norm * (energy * (1 + z) / pivot) ** -gamma

    @px.multiplicative
    def rolled(energy, scale):
        return pt.exp(-scale / energy)

    gammas = np.array([[1.0, 2, 3], [0, -1, 1.5]])
    expected = values(px.expabs(2) * px.zpowerlw(gammas, 0.5, 2**gammas), EDGES)
    ours = values(rolled(2) * shifted(gammas, 0.5, pivot=2), EDGES)
    np.testing.assert_allclose(ours, expected, rtol=1e-6)


def test_power_law_is_continuous_at_the_logarithmic_limit():
    def build(gamma):
        return [px.powerlaw(gamma, 1)([2, 10])[0], px.flux(px.powerlaw(gamma + 1, 1), 2, 10)]

    photons, flux, slope = function(build, 1, derive=with_gradient)(np.c_[[1 - 1e-9, 1, 1 + 1e-9]])
    np.testing.assert_allclose(photons, np.log(5), rtol=1e-8)
    np.testing.assert_allclose(flux, np.log(5) * 1.602176634e-9, rtol=1e-8)
    np.testing.assert_allclose(slope, (np.log(2) ** 2 - np.log(10) ** 2) / 2, rtol=1e-6)


@pytest.mark.parametrize("sigma", [0, 1e-5])
def test_narrow_line_keeps_its_photons_across_an_edge(sigma):
    def build(energy, width):
        bins = px.gaussian(energy, width, 3)(np.arange(600, 700) / 100)
        return [bins[40], bins.sum()]

    points = np.c_[6.4 + np.linspace(-5e-5, 5e-5, 11), np.full(11, sigma)]
    upper, total, gradient = function(build, 2, derive=with_gradient)(points)
    np.testing.assert_allclose(total, 3)
    np.testing.assert_allclose(upper[[0, -1]], [0, 3], atol=1e-5)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("family", [px.bbody, px.diskbb, px.bremss])
def test_cold_source_has_a_zero_tail_and_a_finite_gradient(family):
    def build(kt):
        bins = family(kt, 1)(np.r_[0, np.geomspace(0.01, 100, 200)])
        return [bins.sum(), bins]

    total, bins, gradient = function(build, 1, derive=with_gradient)([0.01])
    assert total > 0 and np.all(bins[:, -30:] == 0) and np.isfinite(gradient).all()


@pytest.mark.parametrize("nh", [0.01, 0.3, 2])
def test_absorption_edges_in_coarse_bins_match_fine_integration(nh):
    from pmxray.components.absorbers import _DUST, _interstellar

    opacity, edges = _interstellar("wilm", **_DUST), np.array([0.4, 0.5, 0.6, 0.9, 2, 6, 8])
    fine = finely(
        lambda e: np.exp(-nh * np.interp(e, opacity.energy, opacity.sigma)), edges, 50_001
    )
    np.testing.assert_allclose(values(px.tbabs(nh), edges), fine / np.diff(edges), rtol=1e-3)


@pytest.mark.parametrize("nh", [0.1, 3, 100])
@pytest.mark.parametrize("bins", [150, 230, 1000])
def test_absorption_in_narrow_bins_matches_fine_integration(nh, bins):
    from pmxray.components.absorbers import _DUST, _interstellar

    opacity, edges = _interstellar("wilm", **_DUST), np.geomspace(0.3, 10, bins + 1)
    fine = finely(lambda e: np.exp(-nh * np.interp(e, opacity.energy, opacity.sigma)), edges, 4001)
    np.testing.assert_allclose(values(px.tbabs(nh), edges), fine / np.diff(edges), 3e-4, 1e-6)


@pytest.mark.parametrize("convolve", [px.simpl, lambda x, gamma, f: px.thcomp(x, gamma, 30, f)])
def test_scattering_conserves_photons(convolve):
    edges, seed = np.geomspace(1e-3, 1e4, 300), px.bbody(0.5, 1)
    total = values(convolve(seed, 2.2, 0.7), edges).sum()
    assert total == pytest.approx(values(seed, edges).sum(), rel=2e-3)


def test_compiled_kernels_agree_with_numpy():
    def build(a, b):
        return [(px.zwabs(a, b) * px.diskbb(a, 1))(EDGES).sum()]

    x = pt.vector(shape=(2,))
    compiled = pytensor.function([x], with_gradient([x], build(x[0], x[1])), mode="NUMBA")
    expected = function(build, 2, derive=with_gradient)([0.8, 0.1])
    for ours, theirs in zip(compiled([0.8, 0.1]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs[0])


def test_help_shows_the_parameters():
    assert "tbabs(nh, *, abund='wilm'" in pydoc.render_doc(px.tbabs, renderer=pydoc.plaintext)
    assert list(inspect.signature(px.gsmooth).parameters) == ["source", "sigma", "index"]
    assert "z=0, norm=<required>" in str(inspect.signature(px.nthcomp))


def test_a_temperature_can_be_in_kelvin_and_a_width_cannot_be_a_wavelength():
    from astropy.units import AA, K

    assert px.bbody(1.160452e7 * K, 1).values["kt"] == pytest.approx(1)
    assert px.gaussian(1.239842 * AA, 0, 1).values["energy"] == pytest.approx(10)
    with pytest.raises(TypeError, match="sigma must be .* in keV"):
        px.gaussian(1.9 * AA, 0.01 * AA, 1)

"""Write what users store, once for each format: python -m tests.stored.make FOLDER

format1 was written by commit dcc54da. Never write a committed folder again.
"""

import sys
from pathlib import Path

import numpy as np
import pymc as pm

import pmxray as px

QUIET = {"random_seed": 1, "progressbar": False}
ON = np.array([31, 118, 97, 60, 44, 27, 22, 15, 9, 8, 5, 3, 3, 1, 2, 0])
OFF = np.array([12, 9, 7, 8, 4, 6, 3, 5, 4, 2, 5, 3, 4, 2, 3, 4])
SPECTRA = {
    name: px.Spectrum.from_arrays(
        ON // n, px.demo_response("ccd", 16), 1e4, background=OFF * n, background_scale=0.1 / n
    )
    for name, n in {"a": 1, "b": 2, "c": 3}.items()
}


def build(spec):
    with pm.Model() as model:
        emission = px.powerlaw(pm.Uniform("gamma", 0, 4), px.LogUniform("norm", 1e-8, 1))
        source = px.tbabs(px.LogUniform("nh", 0.01, 100)) * emission
        px.Counts("ccd", source, spec.notice(0.3, 12))
        pm.Deterministic("flux", px.flux(source, 0.5, 8))
    return model


def survey(folder):
    return px.fit_many(build, SPECTRA, out=folder, draws=100, cores=1, **QUIET)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    result = px.sample(10, chains=2, model=build(SPECTRA["a"]), **QUIET)
    result.to_netcdf(folder / "result.nc")
    survey(folder / "survey").to_netcdf(folder / "fits.nc")
    px.BackgroundBasis.learn(SPECTRA.values()).save(folder / "basis.npz")

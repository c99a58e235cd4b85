import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
os.environ["JAX_ENABLE_X64"] = "1"

import numpy as np
from jaxspec.data import ObsConfiguration
from jaxspec.fit import MCMCFitter
from jaxspec.model.additive import Blackbody, Gauss, Powerlaw
from jaxspec.model.multiplicative import Tbabs
from job import DRAWS, JOB, PRIORS, answer, timed
from numpyro import distributions

NAMES = {
    "nh": "tbabs_1.nh",
    "gamma": "powerlaw_1.alpha",
    "norm": "powerlaw_1.norm",
    "kT": "blackbody_1.kT",
    "bb_norm": "blackbody_1.norm",
    "energy": "gauss_1.El",
    "sigma": "gauss_1.sigma",
    "line_norm": "gauss_1.norm",
}
low, high = JOB["outer_band"]
data = ObsConfiguration.from_pha_file(JOB["pha"], low_energy=low, high_energy=high)


def fit():
    model = Tbabs() * (Powerlaw() + Blackbody() + Gauss() if JOB["wide"] else Powerlaw())
    prior = {
        f"spectrum.{NAMES[name]}": (distributions.LogUniform if log else distributions.Uniform)(
            a, b
        )
        for name, (a, b, log) in PRIORS.items()
    }
    return MCMCFitter(model, prior, data).fit(
        num_chains=2,
        num_samples=DRAWS,
        kernel_kwargs={"dense_mass": True},
        mcmc_kwargs={"progress_bar": False},
    )


result, seconds = timed(fit)
posterior = result.inference_data.posterior
draws = np.stack([x.values for x in posterior.values() if x.ndim == 2], axis=-1)
answer(np.asarray(data.folded_counts), draws, seconds)

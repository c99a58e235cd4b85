import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import elisa
import numpy as np
from elisa.models import Blackbody, Gauss, PowerLaw, TBAbs
from job import DRAWS, JOB, PRIORS, answer, timed

data = elisa.Data(JOB["outer_band"], JOB["pha"], respfile=JOB["rmf"], ancrfile=JOB["arf"])


def fit():
    p = {
        name: elisa.UniformParameter(name, (a * b) ** 0.5 if log else (a + b) / 2, a, b, log=log)
        for name, (a, b, log) in PRIORS.items()
    }
    emission = PowerLaw(alpha=p["gamma"], K=p["norm"])
    if JOB["wide"]:
        emission += Blackbody(kT=p["kT"], K=p["bb_norm"])
        emission += Gauss(El=p["energy"], sigma=p["sigma"], K=p["line_norm"])
    model = TBAbs(nH=p["nh"], abund="wilm") * emission
    return elisa.BayesFit(data, model, stat="cstat").nuts(1000, DRAWS, chains=2, progress=False)


result, seconds = timed(fit)
posterior = result.idata.posterior
draws = np.stack([x.values for x in posterior.values() if x.ndim == 2], axis=-1)
answer(data.spec_counts, draws, seconds)

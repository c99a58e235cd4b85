"""Time a joint fit: python benchmarks/populations/joint.py SOURCES [DRAWS]"""

import resource
import sys
import time

import arviz as az
import pymc as pm
import sky

import pmxray as px

n, draws = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1000
table = sky.truths(n)
spectra = {name: sky.observe(i, n) for i, name in enumerate(table["name"])}

start = time.perf_counter()
sources = px.stack(spectra)
with pm.Model(coords=sources.coords):
    gamma = pm.Normal("gamma", *sky.hyperpriors("gamma", 2), dims="source")
    log_nh = pm.Normal("log_nh", *sky.hyperpriors("log_nh", 0), dims="source")
    log_norm = pm.Normal("log_norm", *sky.hyperpriors("log_norm", -4), dims="source")
    px.Counts("ccd", sky.absorbed(gamma, log_nh, log_norm, table["z"]), sources)
    idata = px.sample(draws, random_seed=0, progressbar=False)
seconds = time.perf_counter() - start
print(az.summary(idata, var_names=["_mean", "_spread"], filter_vars="like"))
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
steps = idata.sample_stats["n_steps"].mean()
print(f"{n} sources: {seconds:.1f} s, {megabytes:.0f} MB, {steps:.0f} gradients a draw")

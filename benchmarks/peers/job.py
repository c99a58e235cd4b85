"""What each program under test is given, and how it answers. It needs only NumPy."""

import json
import sys
import time
from pathlib import Path

import numpy as np

JOB = json.loads(sys.argv[1])

# name: (lower, upper, whether uniform in the logarithm)
PRIORS = {"nh": (0.01, 100, True), "gamma": (0, 4, False), "norm": (1e-8, 1, True)}
if JOB["wide"]:
    PRIORS |= {
        "kT": (0.05, 3, True),
        "bb_norm": (1e-8, 1, True),
        "energy": (6, 7, False),
        "sigma": (0.01, 1, True),
        "line_norm": (1e-8, 1, True),
    }

# In each of two NUTS chains: about enough for 1000 effective ones.
DRAWS = 4000 if JOB["wide"] else 2000


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def answer(counts, draws, seconds, **more):
    """Save the draws, as (chain, draw, parameter), with the time of the fit."""
    # Linux only. getrusage would report the parent's memory, if that is larger.
    megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    np.savez(JOB["out"], counts=counts, draws=draws, seconds=seconds, megabytes=megabytes, **more)

"""Fit real spectra with pmxray and its peers, each in a process of its own, and compare.

    python benchmarks/peers/run.py --bxa PYTHON --elisa PYTHON --jaxspec PYTHON [CASE ...]

Each peer is given by the interpreter of its environment. The likelihood is the one that all share:
Poisson, ungrouped and without background.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np

import pmxray as px

HERE = Path(__file__).parent
DATA = Path(os.environ.get("PMXRAY_SHARED", HERE.parents[2] / "shared")) / "data"
SPECTRA = {
    "3c273": ("chandra-3c273", "3c273.pi", {}, (0.5, 7)),
    "pn": (
        "xmm-pn",
        "pn_spec.fits",
        {"rmf": "pn.rmf", "arf": "pn.arf", "background": "pn_backspec.fits"},
        (0.3, 10),
    ),
    "cdfs": ("chandra-cdfs179", "179.pi", {}, (0.5, 7)),
    "m33": ("chandra-m33", "source.pi", {"rmf": "source.rmf", "arf": "source.arf"}, (0.5, 7)),
    "xrt": (
        "swift-xrt",
        "target_sr.pha",
        {"rmf": "swxpc0to12s6_20130101v014.rmf.gz", "arf": "target_sr.arf"},
        (0.3, 8),
    ),
}


def prepare(case, folder):
    """Write the case as plain files that every program reads alike; the job and its counts."""
    source, pha, companions, band = SPECTRA[case.removesuffix("-wide")]
    companions = {key: DATA / source / name for key, name in companions.items()}
    spec = px.read_pha(DATA / source / pha, **companions).ungroup()
    spec.with_counts(spec.channel_counts, background=False).write(folder / "x.pha")
    if spec.background is not None:
        spec.write(folder / "both.pha")
    edges, used = spec.response.edges, spec.notice(*band)
    sigma = -np.log(px.tbabs(1e-6)(edges).eval(mode="FAST_COMPILE").clip(1e-300)) / 1e-6
    np.save(folder / "sigma.npy", [(edges[1:] + edges[:-1]) / 2, sigma])
    low, high = used.bin_lo[0], used.bin_hi[-1]
    job = {key: str(folder / f"x.{key}") for key in ("pha", "rmf", "arf")}
    job |= {"sigma": str(folder / "sigma.npy"), "out": str(folder / "out.npz"), "band": band}
    job |= {"inner_band": [low + 1e-4, high - 1e-4], "outer_band": [low - 1e-4, high + 1e-4]}
    return job | {"wide": case.endswith("-wide")}, used.counts


def run(label, python, program, job, counts, limit, **environment):
    command = [python, HERE / f"with_{program}.py", json.dumps(job)]
    start = time.perf_counter()
    try:
        done = subprocess.run(
            command, env=os.environ | environment, timeout=limit, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        return print(f"| {label} | | > {limit:g} | | | | |")
    process = time.perf_counter() - start
    if done.returncode:
        return print(f"| {label} | failed: {done.stderr.strip().splitlines()[-1]} |")
    out = np.load(job["out"])
    if not np.array_equal(out["counts"], counts):
        raise ValueError(f"{label} fitted {len(out['counts'])} bins, not the same {len(counts)}.")
    ess = out["ess"] if "ess" in out else az.ess(out["draws"], chain_axis=0, draw_axis=1).min()
    evidence = f"{out['log_z']:.2f} ± {out['error']:.3f}" if "log_z" in out else ""
    whole = "" if job.get("again") else f"{process:.2f}"
    print(
        f"| {label} | {out['seconds']:.2f} | {whole} | {ess:.0f} | {ess / out['seconds']:.0f} "
        f"| {evidence} | {out['megabytes']:.0f} |"
    )


def compare(case, folder, options):
    job, counts = prepare(case, folder)
    print(f"\n{case}: {len(counts)} bins, {counts.sum()} counts\n")
    print("| Program | Fit (s) | Process (s) | ESS | ESS/s | ln Z | MB |\n" + "|---" * 7 + "|")
    caches = {"NUMBA_CACHE_DIR": folder / "numba", "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
    ours = {"first run": {}, "later run": {}, "once compiled": {"again": True}}
    if options.more:
        ours |= {f"NUTS, {name}": change | {"method": "nuts"} for name, change in ours.items()}
        if (folder / "both.pha").exists():
            on_off = {"pha": str(folder / "both.pha"), "background": str(folder / "both_bkg.pha")}
            ours |= {f"on/off, {name}": ours[name] | on_off for name in list(ours)[:3]}
    for name, change in ours.items():
        run(
            f"pmxray, {name}",
            sys.executable,
            "pmxray",
            job | change,
            counts,
            options.limit,
            **caches,
        )
    if options.bxa:
        run("BXA", options.bxa, "bxa", job, counts, options.limit)
        if job["wide"]:
            run(
                "BXA, step sampler", options.bxa, "bxa", job | {"step": True}, counts, options.limit
            )
    if options.elisa:
        run("elisa", options.elisa, "elisa", job, counts, options.limit)
    if options.jaxspec:
        shutil.copytree(DATA / "peers", folder / "jaxspec")  # or it would download its tables
        run(
            "jaxspec", options.jaxspec, "jaxspec", job, counts, options.limit, XDG_CACHE_HOME=folder
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=[*SPECTRA, "3c273-wide", "cdfs-wide", "pn-wide"]
    )
    for peer in ("bxa", "elisa", "jaxspec"):
        parser.add_argument(f"--{peer}", metavar="PYTHON")
    parser.add_argument("--limit", type=float, default=600, help="seconds allowed for each fit")
    parser.add_argument("--more", action="store_true", help="also time NUTS and on/off data")
    arguments = parser.parse_args()
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, Path(scratch), arguments)

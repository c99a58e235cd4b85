import numpy as np
import pymc as pm
import pytest
import xarray as xr
from astropy.table import Table
from scipy import stats

import pmxray as px
from pmxray.analysis.summaries import quoted
from tests.fits import sample, value
from tests.kinds import stack_model

EVEN = (np.arange(4000) + 0.5) / 4000
NORMAL = stats.norm.ppf(EVEN)


@pytest.mark.parametrize(
    ("draws", "expected"),
    [
        (1.8 + 0.05 * NORMAL, "1.800^{+0.050}_{-0.050}"),
        (-2.5e-12 * np.exp(0.2 * NORMAL), r"-2.50^{+0.45}_{-0.55} \times 10^{-12}"),
        (1234 + 210 * NORMAL, "1230^{+210}_{-210}"),
        (2 * NORMAL, "0.0^{+2.0}_{-2.0}"),
        (stats.expon.ppf(EVEN), "< 2.30"),
        (5 - stats.expon.ppf(EVEN), "> 2.70"),
        (EVEN, "0.50^{+0.34}_{-0.34}"),
        (np.zeros(10), "0.0"),
    ],
)
def test_values_are_rounded_to_their_errors_or_given_as_limits(draws, expected):
    assert quoted(draws, 0.6827, 0.9) == expected


def test_the_latex_table_escapes_names_and_joins_results():
    def result(**draws):
        posterior = xr.Dataset({k: (("chain", "draw"), x[None]) for k, x in draws.items()})
        return xr.DataTree.from_dict({"posterior": posterior})

    results = {"50% & more": result(n_h=stats.expon.ppf(EVEN), g=NORMAL * 2), "b": result(g=EVEN)}
    rows = px.latex_table(results, labels={"g": r"$\Gamma$"}).splitlines()
    assert rows[3] == r"Parameter & 50\% \& more & b \\"
    assert rows[5:7] == [
        r"n\_h & $< 2.30$ & -- \\",
        r"$\Gamma$ & $0.0^{+2.0}_{-2.0}$ & $0.50^{+0.34}_{-0.34}$ \\",
    ]
    with pytest.raises(ValueError, match="No posterior has nh"):
        px.latex_table(results, ["nh"])


def test_exported_draws_are_physical_with_their_statistic(tmp_path):
    model, specs = stack_model()
    px.draws_table(sample(model, draws=50), model=model).write(tmp_path / "draws.fits")
    table = Table.read(tmp_path / "draws.fits")
    assert table.colnames[2:] == ["gamma[a]", "gamma[b]", "norm[a]", "norm[b]", "statistic"]
    row, total = table[77], 0
    assert (row["chain"], row["draw"]) == (1, 27)
    for name, spec in specs.items():
        with pm.Model():
            variable = px.Counts(
                "x", px.powerlaw(row[f"gamma[{name}]"], row[f"norm[{name}]"]), spec
            )
        kind = variable.owner.op
        total += value(kind.deviance(spec.counts, *kind.dist_params(variable.owner))).sum()
    assert row["statistic"] == pytest.approx(total, rel=1e-5)

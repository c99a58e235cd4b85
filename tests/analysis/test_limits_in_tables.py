import numpy as np
import pytest

from pmxray.analysis.summaries import quoted


@pytest.mark.parametrize("dex", [0.3, 0.5, 0.7, 0.9])
def test_a_wide_detection_is_not_an_upper_limit(dex):
    assert "<" not in quoted(10 ** np.random.default_rng(0).normal(44, dex, 4000), 0.68, 0.9)


@pytest.mark.parametrize("bound", [0, 0.01, 6])
def test_a_pile_up_at_a_bound_is_an_upper_limit(bound):
    assert quoted(bound + np.random.default_rng(0).exponential(size=4000), 0.68, 0.9)[0] == "<"

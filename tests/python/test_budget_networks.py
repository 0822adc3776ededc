"""A seeded slice of the random networks in random budgets. `budget_networks.py` runs any range of seeds."""

import budget_networks
import pytest


@pytest.mark.parametrize("first", [0, 12, 24])
def test_results_are_the_same_and_the_peak_is_as_planned(first):
    reports = [budget_networks.check(seed) for seed in range(first, first + 12)]
    assert sum(report.swapped_bytes > 0 for report in reports) >= 4
    assert sum(report.recomputed_flops > 0 for report in reports) >= 4

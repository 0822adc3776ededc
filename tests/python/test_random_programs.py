"""A seeded slice of the random programs. `random_programs.py` runs any range of seeds."""

import collections

import pytest
import random_programs

PROGRAMS = 200


@pytest.mark.filterwarnings(f"ignore:{random_programs.EXPECTED_WARNINGS}")
@pytest.mark.parametrize("first", range(0, 4 * PROGRAMS, PROGRAMS))
def test_compiled_equals_eager(first):
    counts = collections.Counter()
    report = next(random_programs.check(range(first, first + PROGRAMS), counts), None)
    assert report is None, report
    assert counts[0] + counts[1] + counts[2] < PROGRAMS / 5, "too many programs end before they are replayed"


@pytest.mark.filterwarnings(f"ignore:{random_programs.EXPECTED_WARNINGS}")
def test_budgeted_equals_eager():
    counts = collections.Counter()
    report = next(random_programs.check(range(200, 260), counts, is_budgeted=True), None)
    assert report is None, report
    assert counts[0] + counts[1] + counts[2] < 12

"""The static memory planner, on generated problems and against brute force."""

import itertools
import random

import numpy as np
import pytest
from processes import run_script

import sorus
from sorus.memory import plan_offsets

# At most 4 bytes are live at once, but no placement is lower than 5.
GAPPED = [(0, 1, 2), (0, 2, 2), (1, 4, 1), (1, 5, 1), (2, 4, 1), (2, 5, 1), (4, 6, 2), (5, 6, 2)]


def bound(buffers):
    changes = sorted([(lower, size) for lower, _, size in buffers] + [(upper, -size) for _, upper, size in buffers])
    return max(itertools.accumulate(change for _, change in changes))


def height(buffers, offsets, groups=()):
    """Checks the placement too."""
    (lower, upper, size), start = np.array(buffers).T, np.array(offsets)
    assert start.shape == size.shape and start.min() >= 0
    end = start + size
    live = np.maximum.outer(lower, lower) < np.minimum.outer(upper, upper)
    assert not np.triu(live & (np.maximum.outer(start, start) < np.minimum.outer(end, end)), 1).any()
    assert all(end[a] == start[b] for group in groups for a, b in itertools.pairwise(group))
    return end.max()


def fits_by_brute_force(buffers, capacity, groups=()):
    blocks = [*groups, *([i] for i in range(len(buffers)) if not any(i in group for group in groups))]

    def extend(count, taken):
        if count == len(blocks):
            return True
        cells, shift = set(), 0
        for lower, upper, size in (buffers[i] for i in blocks[count]):
            cells |= set(itertools.product(range(lower, upper), range(shift, shift + size)))
            shift += size
        moved = ({(time, address + offset) for time, address in cells} for offset in range(capacity - shift + 1))
        return any(taken.isdisjoint(cells) and extend(count + 1, taken | cells) for cells in moved)

    return extend(0, set())


def cut_rectangle(seed, count, side=1024):
    """Buffers that fill `side` bytes without a gap."""
    rng, pieces = random.Random(seed), [(0, side, side)]
    while len(pieces) < count:
        [i] = rng.choices(range(len(pieces)), [((upper - lower) * size) ** 0.5 for lower, upper, size in pieces])
        lower, upper, size = pieces[i]
        if rng.random() < 0.5 and upper - lower > 1:
            cut = rng.randrange(lower + 1, upper)
            pieces[i : i + 1] = (lower, cut, size), (cut, upper, size)
        elif size > 1:
            cut = rng.randrange(1, size)
            pieces[i : i + 1] = (lower, upper, cut), (lower, upper, size - cut)
    rng.shuffle(pieces)
    return pieces


def training_step(seed, layers):
    """Activations saved for backward, temporaries, and gradients that wait for an update at the end."""
    rng, buffers = random.Random(seed), []
    for i in range(layers):
        activation, weight = 4096 * rng.choice([1, 1, 3, 4]), 1024 * rng.choice([1, 4, 9])
        forward, backward = 2 * i, 6 * layers - 4 * i
        buffers += [(forward, forward + 2, activation), (forward + 1, backward + rng.randint(1, 8), activation)]
        buffers += [(backward, backward + 5, activation), (backward + 1, backward + 2, 64 * rng.randint(1, 500))]
        buffers.append((backward + 1, 6 * layers + 10 + i, weight))
    return buffers


@pytest.mark.parametrize("grouped", [False, True])
def test_small_problems_get_the_least_height(grouped):
    rng = random.Random(grouped)
    for _ in range(300):
        lowers = [rng.randrange(5) for _ in range(rng.randint(5, 7))]
        buffers = [(lower, lower + rng.randrange(4), rng.randrange(4)) for lower in lowers]
        order = rng.sample(range(len(buffers)), 5)
        groups = [order[:2], order[2:]] if grouped else []
        least = height(buffers, plan_offsets(buffers, groups=groups), groups)
        assert height(buffers, plan_offsets(buffers, least, groups=groups), groups) == least
        if least > bound(buffers):
            assert not fits_by_brute_force(buffers, least - 1, groups)
            with pytest.raises(sorus.OutOfMemoryError):
                plan_offsets(buffers, least - 1, groups=groups)


def test_a_capacity_at_the_bound_can_be_proved_too_small():
    assert bound(GAPPED) == 4 and not fits_by_brute_force(GAPPED, 4)
    with pytest.raises(sorus.OutOfMemoryError, match="no placement fits the capacity 4; the lowest one found takes 5"):
        plan_offsets(GAPPED, 4)
    with pytest.raises(sorus.OutOfMemoryError, match="the capacity is 3, but the buffers need at least 4"):
        plan_offsets(GAPPED, 3)
    assert height(GAPPED, plan_offsets(GAPPED)) == 5


@pytest.mark.parametrize("seed", range(8))
def test_the_search_finds_a_packing_without_gaps(seed):
    buffers = cut_rectangle(seed, 250)
    assert height(buffers, plan_offsets(buffers, work_limit=0)) > 1024
    offsets = plan_offsets(buffers, 1024, work_limit=10**9)
    assert height(buffers, offsets) == 1024
    assert plan_offsets(buffers, 1024, work_limit=10**9) == offsets


def test_independent_parts_are_solved_one_by_one():
    buffers = [
        (lower + 1024 * i, upper + 1024 * i, size) for i in range(12) for lower, upper, size in cut_rectangle(i, 150)
    ]
    buffers.append((0, 12 * 1024, 7))
    assert height(buffers, plan_offsets(buffers, 1031, work_limit=10**9)) == 1031


def test_the_work_limit_ends_a_search_without_calling_it_infeasible():
    with pytest.raises(RuntimeError, match="within the work limit 1000;") as caught:
        plan_offsets(cut_rectangle(0, 250), 1024, work_limit=1000)
    assert not isinstance(caught.value, sorus.OutOfMemoryError)


@pytest.mark.parametrize("layers", [10, 30, 100, 400])
def test_a_training_step_comes_close_to_the_bound(layers):
    buffers = training_step(layers, layers)
    assert height(buffers, plan_offsets(buffers, alignment=64)) <= 1.01 * bound(buffers)


def test_many_groups_among_many_buffers():
    buffers = training_step(0, 100)
    groups = [list(range(first + 4, first + 50, 5)) for first in range(0, 500, 50)]
    assert height(buffers, plan_offsets(buffers, groups=groups), groups) <= 1.05 * bound(buffers)


def test_a_hundred_thousand_buffers():
    buffers = training_step(0, 20_000)
    (lower, upper, size), start = np.array(buffers).T, np.array(plan_offsets(buffers, work_limit=10**8))
    assert (start + size).max() <= 1.02 * bound(buffers)
    for time in range(0, upper.max(), 4999):
        live = (lower <= time) & (time < upper)
        assert (np.sort(start[live])[1:] >= np.sort((start + size)[live])[:-1]).all()


@pytest.mark.parametrize("alignment", [3, 64])
def test_sizes_count_as_rounded_up_to_the_alignment(alignment):
    buffers = cut_rectangle(0, 60)
    offsets = plan_offsets(buffers, alignment=alignment, groups=[[5, 3, 9]])
    assert all(offset % alignment == 0 for offset in offsets)
    height([(lower, upper, size + -size % alignment) for lower, upper, size in buffers], offsets, [[5, 3, 9]])


def test_what_is_empty_takes_no_space():
    assert plan_offsets([]) == plan_offsets([], 0, groups=[[]]) == []
    assert plan_offsets([(0, 5, 0), (0, 5, 0)], 0) == [0, 0]
    assert plan_offsets([(0, 5, 8), (2, 2, 8), (1, 3, 0)], 8) == [0, 0, 0]
    with pytest.raises(sorus.OutOfMemoryError):
        plan_offsets([(2, 2, 9)], 8)


def test_extreme_values():
    first, last = -(2**63), 2**63 - 1
    assert sorted(plan_offsets([(first, last, 2**60), (first, 0, 1), (0, last, 1)], 10**30)) in (
        [0, 0, 1],
        [0, 2**60, 2**60],
    )
    assert plan_offsets([(i, i + 1, last) for i in range(3)], work_limit=10**30) == [0, 0, 0]
    scale = 2**55 + 1
    assert max(plan_offsets([(lower, upper, size * scale) for lower, upper, size in GAPPED])) <= 4 * scale


def test_arrays_and_generators_are_accepted():
    assert plan_offsets(np.array(GAPPED), np.int32(5)) == plan_offsets((list(buffer) for buffer in GAPPED), 5)


@pytest.mark.parametrize(
    ("buffers", "options", "error", "message"),
    [
        ([(0, 1, 1), (0, 1, -1)], {}, ValueError, "buffer 1 has the negative size -1"),
        ([(2, 1, 1)], {}, ValueError, "buffer 0 ends at 1, before it starts at 2"),
        ([(0, 1)], {}, ValueError, r"buffer 0 must be \(lower, upper, size\)"),
        ([0, 1, 1], {}, TypeError, r"buffer 0 must be \(lower, upper, size\)"),
        ([(0, 1, 1.5)], {}, TypeError, "buffer 0 must be an integer, got 1.5"),
        ([(0, 2**63, 1)], {}, ValueError, "must fit in 64 bits"),
        ([(0, 1, 2**62)] * 2, {}, ValueError, r"2\*\*63 bytes or more"),
        ([(0, 1, 2**63 - 1)], {"alignment": 2}, ValueError, r"2\*\*63 bytes or more"),
        ([(0, 1, 2**62), (0, 1, 1)], {}, ValueError, "the sizes add up to more than"),
        (GAPPED, {"capacity": -1}, ValueError, "capacity must not be negative"),
        (GAPPED, {"capacity": 5.0}, TypeError, "capacity must be an integer"),
        (GAPPED, {"alignment": 0}, ValueError, "alignment must be positive"),
        (GAPPED, {"work_limit": -1}, ValueError, "work_limit must not be negative"),
        (GAPPED, {"groups": [[0, 99]]}, IndexError, "names buffer 99, but there are"),
        (GAPPED, {"groups": [[-1]]}, IndexError, "names buffer -1"),
        (GAPPED, {"groups": [[0, 1], [1, 2]]}, ValueError, "buffer 1 is named twice"),
        (GAPPED, {"groups": [0, 1]}, TypeError, "a group must be a list of indices"),
    ],
)
def test_bad_input(buffers, options, error, message):
    with pytest.raises(error, match=f"^plan_offsets: .*{message}"):
        plan_offsets(buffers, **options)


def test_ctrl_c_interrupts_a_search_which_has_released_the_gil():
    # The timer's thread needs the GIL to send the signal, and the search has no end in sight.
    script = """
        import os, random, signal, threading, sorus
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng, buffers, loads = random.Random(0), [], [0] * 200
        for time in range(200):
            while loads[time] < 10**6:
                size, upper = min(10**6 - loads[time], rng.randint(1, 10**5)), min(200, time + rng.randint(1, 30))
                loads[time:upper] = [load + size for load in loads[time:upper]]
                buffers.append((time, upper, size))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            sorus.memory.plan_offsets(buffers, work_limit=10**15)
        except KeyboardInterrupt:
            print(sorus.memory.plan_offsets([(0, 1, 1)]))
    """
    assert run_script(script) == "[0]"

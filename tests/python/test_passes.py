"""The general passes of the compiler: each does its job, and declines where it must.

The data are small multiples of a quarter, so results must equal eager's bit for bit.
"""

import re

import numpy as np
import pytest

import sorus
from sorus.nn import functional as F

SPECIAL = [0.0, -0.0, 1.5, float("inf"), float("-inf"), float("nan")]
MIB = 1 << 20


def data(*shape, seed=0):
    return sorus.tensor(np.random.default_rng([seed, *shape]).integers(-8, 9, shape) / 4, dtype=sorus.float32)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape, actual.stride()) == (expected.dtype, expected.shape, expected.stride())
    a, b = (t.detach().double().numpy() for t in (actual, expected))
    np.testing.assert_array_equal(a, b)
    np.testing.assert_array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


def check(function, *args):
    """Compares results and arguments with eager's over several calls, and returns the plan."""
    compiled = sorus.compile(function, fullgraph=True)
    for call in range(3):
        sides = []
        for run in (compiled, function):
            own = [arg.detach().roll(call).requires_grad_(arg.requires_grad) for arg in args]
            sorus.manual_seed(call)
            results = run(*own)
            sides.append([*(results if isinstance(results, tuple) else [results]), *own])
        for actual, expected in zip(*sides):
            assert_same(actual, expected)
    return compiled.plan(*args)


def steps(plan):
    """The lines of the graph that run in every call."""
    return [line.split("  #")[0] for line in plan.graph.splitlines() if not line.startswith("once:")]


def kernels(plan):
    return [re.search(r" = (\w+)", line)[1] for line in steps(plan)]


def kept(plan):
    return re.findall(r"^once: .*? = (\w+)", plan.graph, re.MULTILINE)


class TestRename:
    def test_overwritten_values_are_plain_values(self):
        def f(x):
            y = x.softmax(1)
            first = y.cumsum(0)
            y.copy_(x)
            return first, y.cumsum(1)

        assert "copy" not in kernels(check(f, data(4, 6)))

    def test_earlier_versions_of_a_result_are_private(self):
        plan = check(lambda x: sorus.zeros(4, 6).copy_(x).mul_(2), data(4, 6))
        assert (plan.num_kernels, plan.arena_bytes) == (1, 0)

    def test_partial_writes_keep_the_rest(self):
        def f(x):
            y = x * 2
            before = y.cumsum(0)
            y[1].zero_()
            y.t()[2] += 1
            return before, y

        check(f, data(4, 6))


class TestCopies:
    @pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:3], lambda x: x.t(), lambda x: x.view(2, 12)[:, ::2]])
    def test_readers_read_the_source(self, view):
        assert check(lambda x: view(x.clone().clone()) * 2, data(4, 6)).num_kernels == 1

    def test_stays_for_a_kernel_that_needs_dense_rows(self):
        assert kernels(check(lambda x: x[:, :4].softmax(1), data(4, 6))) == ["copy", "softmax"]

    def test_stays_where_no_strides_describe_the_source(self):
        check(lambda x: x.t().reshape(-1)[3:20] * 2, data(4, 6))

    def test_is_not_moved_past_a_write(self):
        def f(x):
            old = x.clone()
            x[0] += 1
            return old.cumsum(0)

        assert "copy" in kernels(check(f, data(4, 6)))

    @pytest.mark.parametrize(
        "write",
        [
            lambda x: x.add_(x.t().contiguous()),
            lambda x: x.sub_(x[0].clone()),
            lambda x: x[1:].copy_(x[:-1].clone()),
            lambda x: x[1:].copy_(x[:-1] * 2),
            lambda x: x.copy_(x.t() * 2),
            lambda x: x.copy_(x.cumsum(0)),
            lambda x: x.copy_(x @ x),
        ],
    )
    def test_stays_between_overlapping_operands(self, write):
        check(write, data(70, 70))

    def test_producers_write_to_results_and_arguments(self):
        def f(x, y):
            y[1:].copy_(x.cumsum(0))
            return x.softmax(1).clone()

        plan = check(f, data(4, 6), data(5, 6))
        assert (plan.num_kernels, plan.arena_bytes) == (2, 0)

    def test_the_old_target_stays_readable_until_the_copy(self):
        def f(x, y):
            new = x.cumsum(0)
            old = y.cumsum(1)
            y.copy_(new)
            y[0] += 1
            return old, new.cumsum(1)

        check(f, data(4, 6), data(4, 6))

    def test_a_source_that_changes_later_is_not_the_target(self):
        def f(x):
            y = x.cumsum(0)
            result = y.clone()
            y[0] += 1
            return result, y.cumsum(1)

        check(f, data(4, 6))

    def test_host_constants_and_gradients_are_not_copied(self):
        def f(x):
            (x.softmax(0) * sorus.tensor([1.0, 2.0, 3.0])).sum().backward()
            return x.grad

        assert "copy" not in kernels(check(f, data(4, 3).requires_grad_()))

    def test_a_small_copy_lets_a_large_buffer_die(self):
        def f(x):
            row = x.cumsum(0)[-1].clone()
            return x.cumsum(1).cumsum(0)[0] + row

        assert check(f, data(512, 512)).arena_bytes < 2.1 * MIB


class TestJoins:
    @pytest.mark.parametrize("join", [sorus.cat, sorus.stack])
    @pytest.mark.parametrize("dim", [0, 1])
    def test_pointwise_producers_write_to_their_slices(self, join, dim):
        plan = check(lambda x, y: join([x * 2, y.relu()], dim), data(8, 20), data(8, 20, seed=1))
        assert plan.arena_bytes == 0 and "cat" not in kernels(plan)

    def test_joins_of_joins(self):
        plan = check(lambda x: sorus.cat([sorus.cat([x * k, x + k], 1) for k in (2, 3, 4)]), data(8, 20))
        assert plan.arena_bytes == 0 and "cat" not in kernels(plan)

    @pytest.mark.parametrize("dtype", [sorus.float32, sorus.bfloat16])
    @pytest.mark.parametrize("length", [1, 5, 70])
    def test_attention_writes_its_gradients_side_by_side(self, dtype, length):
        def f(x):
            heads = [part.view(2, length, 3, 8).transpose(1, 2) for part in x.split(24, dim=2)]
            result = F.scaled_dot_product_attention(*heads, is_causal=True)
            return sorus.autograd.grad(result, x, result.detach())

        assert "cat" not in kernels(check(f, data(2, length, 72).to(dtype).requires_grad_()))

    def test_other_producers_need_dense_slices(self):
        assert "cat" not in kernels(check(lambda x: sorus.cat([x.cumsum(0), x.cumsum(1)], 0), data(8, 20)))
        assert "cat" in kernels(check(lambda x: sorus.cat([x.cumsum(0), x.cumsum(1)], 1), data(8, 20)))

    def test_the_rest_is_still_copied(self):
        def f(x):
            y, z = x * 2, x.cumsum(0)
            joined = sorus.cat([x, x[:, :0], x, x + 1, y, y, z], 1)
            joined[:, -3:] = 0
            return joined, z.cumsum(1)

        check(f, data(64, 64))


class TestBroadcasts:
    def test_fills_become_scalars(self):
        plan = check(lambda x: sorus.where(x > 0, sorus.full_like(x, 3), sorus.ones_like(x).clone()), data(512, 512))
        assert "copy" not in kernels(plan) + kept(plan)

    def test_a_fill_is_rounded_to_its_own_dtype(self):
        check(lambda x: x + sorus.full((6,), 0.3, dtype=sorus.bfloat16) + sorus.full((6,), 2.7).int(), data(6))

    def test_repeats_are_computed_once(self):
        plan = check(lambda x: (x.expand(512, 512) * 2 + 1).sum(0), data(512))
        assert plan.arena_bytes < MIB / 16

    def test_a_fill_still_gives_its_shape(self):
        check(lambda x: (sorus.ones(3, 1, 6) * x, sorus.zeros(2, 2) - sorus.ones(2)), data(4, 6))


class TestPaddedSums:
    @pytest.mark.parametrize("dense", [False, True])
    def test_gradients_of_rows_are_added_in_place(self, dense):
        def f(x):
            total = sum((x[t] * t).sum() for t in range(16))
            return sorus.autograd.grad(total + x.square().sum() if dense else total, x)

        plan = check(f, data(16, 4096).requires_grad_())
        assert sum("[16, 4096]" in line.split(" = ")[0] for line in steps(plan)) <= 4

    def test_gradients_of_lookups_are_scattered_into_the_sum(self):
        def f(table, index):
            total = sum((F.embedding(index + t, table) * (t + 1)).sum() for t in range(4))
            return sorus.autograd.grad(total, table)

        assert check(f, data(512, 512).requires_grad_(), sorus.tensor([1, 2, 2])).arena_bytes < MIB / 4

    @pytest.mark.parametrize("starts", [(0, 2, 4), (0, 1, 2, 4), (3, 3, 3, 0), (4, 0, 1)])
    @pytest.mark.parametrize("dense", [False, True])
    def test_signs_of_zeros_are_kept(self, starts, dense):
        def f(x):
            total = x if dense else None
            for start in starts:
                padded = sorus.zeros(6)
                padded[start : start + 2] = x[:2]
                total = padded if total is None else total + padded
            return total

        check(f, sorus.tensor([-0.0] * 5 + [1.0]))


class TestAlgebra:
    @pytest.mark.parametrize(
        "same",
        [lambda x: x * 1, lambda x: x / 1, lambda x: x - 0, lambda x: x.neg().neg(), lambda x: x.double().float()],
    )
    def test_identities_vanish_but_results_stay_new(self, same):
        x = sorus.tensor(SPECIAL)
        assert check(lambda x: same(x).cumsum(0), x).num_kernels == 1
        compiled = sorus.compile(same, fullgraph=True)
        assert all(compiled(x).data_ptr() != x.data_ptr() for _ in range(3))

    @pytest.mark.parametrize(
        "f", [lambda x: x + 0, lambda x: x - -0.0, lambda x: 0 - x, lambda x: 1 / x, lambda x: x * 0]
    )
    def test_near_identities_stay(self, f):
        check(f, sorus.tensor(SPECIAL))

    def test_only_lossless_round_trips_vanish(self):
        names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
        dtypes = [getattr(sorus, name) for name in names]
        values = [-3, 2, 0.1, 127, 255, 257, 2049, 32767, 1e5, 2**24 + 1, 2**31 - 1, 1e-9]
        for dtype in dtypes:
            x = sorus.tensor(values, dtype=sorus.float64).to(dtype)
            check(lambda x: tuple(x.to(other).to(x.dtype) for other in dtypes), x)

    def test_a_round_trip_is_not_undone_past_a_write(self):
        def f(x):
            wide, negated = x.double(), -x
            x += 1
            return wide.float(), -negated

        check(f, data(6))


class TestCommonSubexpressions:
    def test_equal_work_is_done_once(self):
        plan = check(lambda x: x.cumsum(0).cumsum(1) * x.cumsum(0).cumsum(1), data(4, 6))
        assert kernels(plan).count("scan") == 2

    def test_unequal_work_is_not(self):
        def f(x):
            first = x.cumsum(0)
            x[0] += 1
            return first - x.cumsum(0), x[:2].cumsum(0) - x[2:].cumsum(0), (x * 0.0) * (x * -0.0)

        check(f, data(4, 6))

    def test_random_numbers_differ(self):
        check(lambda x: (sorus.rand(6) - sorus.rand(6), F.dropout(x) - F.dropout(x)), data(6))

    def test_large_fills_are_not_kept_alive(self):
        def f(x):
            y = sorus.zeros(512, 512).gather(0, x)
            for _ in range(10):
                y = y.cumsum(0) - y.cumsum(1)
            return sorus.zeros(512, 512).gather(0, y.long())

        assert kernels(check(f, sorus.zeros(1, 512, dtype=sorus.int64))).count("copy") >= 2


class TestHoisting:
    def test_work_on_weights_is_kept_until_they_change(self):
        weight = sorus.nn.Parameter(data(4, 6))
        f = lambda x: x + (weight * 2).cumsum(0) + sorus.arange(6)
        compiled, x = sorus.compile(f, fullgraph=True), data(4, 6, seed=1)
        with sorus.no_grad():
            for _ in range(3):
                for _ in range(2):
                    assert_same(compiled(x), f(x))
                weight[1] += 1
            plan = compiled.plan(x)
        assert "scan" in kept(plan) and not {"scan", "sequence"} & set(kernels(plan))

    def test_large_broadcasts_are_not_kept(self):
        plan = check(lambda x: x * (sorus.arange(1024)[:, None] < sorus.arange(1024)), data(1024))
        assert "sequence" in kept(plan) and "lt" not in kept(plan)

    def test_random_numbers_are_not_kept(self):
        assert not kept(check(lambda x: x + sorus.rand(6).cumsum(0), data(6)))


class TestSchedule:
    def test_parameters_are_updated_as_their_gradients_arrive(self):
        model = sorus.nn.Sequential(*(sorus.nn.Linear(512, 512, bias=False) for _ in range(6)))
        optimizer = sorus.optim.SGD(model.parameters(), lr=0.1)

        def step(x):
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        assert sorus.compile(step, fullgraph=True).plan(data(2, 512)).arena_bytes < 2.5 * MIB

    def test_checks_come_before_writes(self):
        def f(x, count, index):
            count += 1
            return x[index]

        assert kernels(check(f, data(4), data(1), sorus.tensor([1, 2]))) == ["gather", "add"]

    def test_a_check_may_need_a_write(self):
        check(lambda x, index: x[index.add_(1)], data(4), sorus.tensor([1, 2]))

    def test_memory_is_taken_when_it_is_needed(self):
        def f(x):
            parts = [x.cumsum(0), x.cumsum(1), x.t().cumsum(0), x.t().cumsum(1)]
            return tuple(part.sum() for part in parts)

        assert check(f, data(512, 512)).arena_bytes < 1.5 * MIB


class TestInPlace:
    def test_a_dying_input_is_overwritten(self):
        plan = check(lambda x: (x.cumsum(0) * 2).cumsum(1), data(512, 512))
        assert plan.arena_bytes < 1.5 * MIB

    @pytest.mark.parametrize("other", [lambda y: y.t(), lambda y: y[0], lambda y: y[:, :1]])
    def test_not_if_it_is_also_read_elsewhere(self, other):
        def f(x):
            y = x.cumsum(0)
            return (y + other(y)).cumsum(1)

        check(f, data(128, 128))

    def test_not_if_it_is_read_later(self):
        def f(x):
            y = x.cumsum(0)
            return (y * 2).cumsum(1) + y

        check(f, data(4, 6))

"""Running plans: the cache, failures, memory, dry runs, threads and `run`."""

import gc
import itertools
import threading
import warnings

import pytest
from compiling import assert_close, batches, network, no_warnings, same_as_eager, snapshot, training_step
from processes import run_script
from threads import assert_same_at_any_thread_count

import sorus
from sorus import nn, optim
from sorus.utils.data import DataLoader, TensorDataset


def allocated():
    return sorus.memory.stats()["allocated_bytes"]


def state_of(model, optimizer):
    moments = [value.clone() for state in optimizer.state.values() for value in state.values() if value.any()]
    return snapshot(model), moments, [p.grad for p in model.parameters()], sorus.get_rng_state()


def branching(x, calls):
    calls[0].append(1)
    y = x * 2
    return y + 1 if y.sum().item() > 0 else y - 1


def test_a_read_goes_on_eagerly_with_one_warning_that_names_the_line():
    compiled, calls = sorus.compile(lambda x: branching(x, [log])), (log := [])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compiled(sorus.tensor([(-1.0) ** i])).item() for i in range(40)] == [3, -3] * 20
    assert len(calls) == 40 and compiled.stats().traces <= 3
    assert len(caught) == 1 and f"{__file__}:{branching.__code__.co_firstlineno + 3}" in str(caught[0].message)


@pytest.mark.parametrize("read", [sorus.Tensor.item, sorus.Tensor.numpy, bool, str, sorus.nonzero, lambda x: x[x > 0]])
def test_fullgraph_raises_at_a_read_and_changes_nothing(read):
    state = sorus.ones(1)
    compiled = sorus.compile(lambda: read(state.add_(1) * 2), fullgraph=True)
    with pytest.raises(RuntimeError, match="fullgraph=True.*test_executor.py"):
        compiled()
    assert state.item() == 1 and compiled.stats().plans == 0


def test_a_failed_trace_leaves_no_plan_and_no_half_made_state():
    cache = {}

    def function(x):
        if "table" not in cache:
            cache["table"] = sorus.arange(3.0) * 2
        return x + cache["table"]

    compiled = sorus.compile(function)
    with pytest.raises(RuntimeError, match="broadcast"):
        compiled(sorus.ones(2))
    assert compiled.stats().plans == 0
    assert compiled(sorus.ones(3)).tolist() == [1, 3, 5]


@pytest.mark.parametrize("good_steps", [0, 2])
def test_an_error_names_the_op_and_the_line_and_changes_nothing(good_steps):
    model = network()
    optimizer = optim.Adam(model.parameters())
    step = sorus.compile(training_step(model, optimizer))
    for batch in batches(good_steps):
        step(*batch)
    x, y = batches(1)[0]
    before = state_of(model, optimizer)
    with pytest.raises(IndexError, match=r"cross_entropy.*compiling.py:\d+"):
        step(x, y + 3)
    assert_close(state_of(model, optimizer), before, 0)
    assert step.stats().plans == min(good_steps, 1)
    assert step(x, y).isfinite()


def test_writes_that_must_precede_a_check_are_undone():
    position, table, cache = sorus.zeros(1, dtype=sorus.int64), sorus.arange(4.0), sorus.zeros(1000, 8)

    @sorus.compile(fullgraph=True)
    def step(x):
        cache.index_add_(0, position.add_(1), x)
        cache[0] += 1
        return table.index_select(0, position + cache[0, 0].long())

    assert step(sorus.ones(1, 8)).item() == 2
    assert step.plan(sorus.ones(1, 8)).arena_bytes < 1000
    before = [position.clone(), cache.clone()]
    with pytest.raises(IndexError):
        step(sorus.ones(1, 8))
    assert_close([position, cache], before, 0)


def test_a_hook_that_raises_leaves_the_update_undone():
    model, log = network(), []

    def check(grad):
        log.append(1)
        if len(log) == 3:
            raise KeyboardInterrupt

    model[0].weight.register_hook(check)
    optimizer = optim.Adam(model.parameters())
    step, data = sorus.compile(training_step(model, optimizer)), batches(3)
    step(*data[0]), step(*data[1])
    before = state_of(model, optimizer)
    with pytest.raises(KeyboardInterrupt):
        step(*data[2])
    assert_close(state_of(model, optimizer), before, 0)


def test_ctrl_c_leaves_a_step_whole_or_undone():
    script = """
        import random, signal, sorus
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        counters = [sorus.zeros(100_000) for _ in range(20)]

        @sorus.compile(fullgraph=True)
        def step(x):
            one = (x @ x).sum().sign()
            for counter in counters:
                counter.add_(one)

        x = sorus.ones(200, 200)
        step(x)
        for _ in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.01))
                while True:
                    step(x)
            except KeyboardInterrupt:
                assert len(sorus.cat(counters).unique()) == 1
        print(step.stats().traces)
    """
    assert run_script(script) == "1"


def test_running_out_of_memory_changes_nothing():
    state = sorus.zeros(1)
    step = sorus.compile(lambda x: (state.add_(1), x.expand(1 << 24).cumsum(0)[-1].clone()))
    sorus.memory.empty_cache()
    sorus.memory.set_limit(sorus.memory.stats()["reserved_bytes"] + (8 << 20))
    try:
        with pytest.raises(sorus.OutOfMemoryError):
            step(sorus.ones(1))
    finally:
        sorus.memory.set_limit(None)
    assert state.item() == 0


def test_a_dry_run_computes_and_changes_nothing():
    model, log = network(), []
    model.register_forward_hook(lambda *_: log.append(1))
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1)
    plain = training_step(model, optimizer)
    step, batch = sorus.compile(lambda x, y: (plain(x, y), scheduler.step())), batches(1, rows=1000)[0]
    before = state_of(model, optimizer)
    allocations = sorus.memory.stats()["allocations"]
    report = step.plan(*batch)
    assert sorus.memory.stats()["allocations"] == allocations
    assert_close(state_of(model, optimizer), before, 0)
    assert (log, dict(optimizer.state), scheduler.last_epoch, optimizer.param_groups[0]["lr"]) == ([], {}, 0, 1e-3)
    assert 0 < report.lower_bound_bytes <= report.arena_bytes < report.peak_bytes and not report.obstacle
    assert f"{report.num_kernels} kernels" in str(report) and "adam_update" in report.graph
    step(*batch)
    assert scheduler.last_epoch == 1
    with pytest.raises(RuntimeError, match="cannot be planned without running"):
        sorus.compile(sorus.nonzero).plan(batch[0])


def test_a_step_takes_the_planned_memory_and_allocates_only_its_results():
    gc.collect()
    sorus.memory.reset_peak_stats()
    start = allocated()
    model = nn.Sequential(nn.Linear(6, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 3))
    step, batch = sorus.compile(training_step(model, optim.AdamW(model.parameters()))), batches(1, rows=256)[0]
    planned = step.plan(*batch).peak_bytes
    step(*batch)
    allocations = sorus.memory.stats()["allocations"]
    step(*batch)
    assert sorus.memory.stats()["allocations"] == allocations + 1
    assert sorus.memory.stats()["peak_allocated_bytes"] - start == pytest.approx(planned, rel=0.01)


def test_shapes_share_what_is_kept_and_dropping_the_function_frees_it():
    class Owner:
        def __init__(self):
            self.weight = sorus.randn(256, 256)
            self.forward = sorus.compile(self.compute)

        def compute(self, x):
            return (x @ (self.weight @ self.weight)).sum()

    gc.collect()
    start, owner = allocated(), Owner()
    owner.forward(sorus.ones(200, 256))
    with_one = allocated()
    for rows in range(190, 196):
        owner.forward(sorus.ones(rows, 256))
    assert owner.forward.stats().plans == 7
    assert start + (512 << 10) <= with_one <= allocated() < with_one + (128 << 10)
    owner.forward.clear_plans()
    assert allocated() == start + (256 << 10)
    owner.forward(sorus.ones(3, 256)), owner.forward(sorus.ones(4, 256))
    assert owner.forward.stats().plans == 2
    del owner
    gc.collect()
    assert allocated() == start


def test_new_shapes_run_eagerly_until_they_recur_and_the_cache_is_bounded():
    compiled = sorus.compile(lambda x: x.sum(), dynamic=True)
    with no_warnings():
        assert [compiled(sorus.ones(n)).item() for n in range(300)] == list(range(300))
        assert (compiled.stats().traces, compiled.stats().eager_calls) == (8, 292)
        compiled(sorus.ones(299)), compiled(sorus.ones(299))
        assert (compiled.stats().traces, compiled.stats().replays) == (9, 1)
        for n in list(range(300)) * 20:
            assert compiled(sorus.ones(n)).item() == n
    assert compiled.stats().plans == 64 and compiled.stats().traces < 150


def test_a_value_that_changes_in_every_call_is_seldom_traced():
    scale = 0
    compiled = sorus.compile(lambda x: x * scale)
    with pytest.warns(UserWarning, match="compile"):
        for scale in range(200):
            assert compiled(sorus.ones(1)).item() == scale
    assert compiled.stats().traces <= 12


def test_inference_calls_run_side_by_side():
    barrier = threading.Barrier(1)
    meet = sorus.library.custom_op("test::meet", lambda x: (barrier.wait(30), x + 1)[1], mutates_args=())
    meet.register_fake(sorus.empty_like)
    compiled, results = sorus.compile(lambda x: meet(x * 2) * (x + 1)), {}
    compiled(sorus.ones(1))
    barrier = threading.Barrier(4)
    threads = [
        threading.Thread(target=lambda i=i: results.update({i: compiled(sorus.ones(1) * i).item()})) for i in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {i: (2 * i + 1) * (i + 1) for i in range(4)} and compiled.stats().traces == 1


def test_calls_that_write_the_same_state_take_turns():
    total = sorus.zeros(1 << 18)
    functions = [sorus.compile(lambda: total.copy_(total.flip(0) + 1)) for _ in range(2)]
    for function in functions:
        function()
    threads = [threading.Thread(target=lambda f=f: [f() for _ in range(25)]) for f in functions * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.unique().tolist() == [102]


def test_a_weight_that_another_thread_was_writing_is_derived_again():
    weight, x = sorus.zeros(1 << 21), sorus.ones(1)
    compiled = sorus.compile(lambda x: x * weight.amin())
    for value in range(1, 4):
        compiled(x), compiled(x)
        writer = threading.Thread(target=weight.add_, args=(1,))
        writer.start()
        compiled(x)
        writer.join()
        assert compiled(x).item() == value


def test_streams_around_and_inside():
    def program(wrap):
        outer, inner, state = sorus.Stream(), sorus.Stream(), sorus.zeros(6, 6)

        @wrap
        def function(x):
            with inner:
                state.add_(x.T @ x)
            return x.cumsum(0) @ state

        with outer:
            results = [function(x * 2) + state[0] for x, _ in batches()]
        sorus.synchronize()
        return results

    same_as_eager(program, tol=1e-4)


@pytest.mark.parametrize("kind", [list, iter, "loader"])
def test_run_equals_a_loop(kind):
    def train(use_run):
        sorus.manual_seed(0)
        model = network()
        plain = training_step(model, optim.SGD(model.parameters(), 0.1))
        function = lambda x, y: {"loss": plain(x, y), "bias": model[4].bias.detach()}
        data = batches(1, rows=40)[0]
        source = DataLoader(TensorDataset(*data), 5, shuffle=True) if kind == "loader" else kind(batches(8))
        if use_run:
            step = sorus.compile(function, fullgraph=True)
            result = step.run(source, steps=6)
            assert step.stats().replays == 5
        else:
            rows = [{k: v.clone() for k, v in function(*batch).items()} for batch in itertools.islice(source, 6)]
            result = {name: sorus.stack([row[name] for row in rows]) for name in rows[0]}
        return result, snapshot(model), len(list(source)) if kind is iter else None

    assert_close(train(True), train(False))


def test_run_passes_on_errors_and_ends_its_thread():
    def failing():
        yield from [sorus.ones(1)] * 3
        raise KeyError("no more")

    total, threads = sorus.zeros(1), threading.active_count()
    step = sorus.compile(lambda x: total.add_(x))
    with pytest.raises(KeyError, match="no more"):
        step.run(failing())
    with pytest.raises(RuntimeError, match="shape"):
        step.run(sorus.ones(n) for n in itertools.count(1))
    assert (total.item(), threading.active_count(), step.run([])) == (4, threads, None)


def towers(count, width):
    """A training step of independent networks on one batch."""
    sorus.manual_seed(0)
    model = nn.ModuleList(
        nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(4))) for _ in range(count)
    )
    optimizer = sorus.optim.SGD(model.parameters(), 0.1)

    def step(x):
        loss = sorus.stack([nn.functional.dropout(tower(x)) for tower in model]).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return model, step, sorus.randn(8, width)


def test_small_branches_run_side_by_side_with_the_same_bits():
    def compute():
        model, step, x = towers(6, 64)
        step = sorus.compile(step, fullgraph=True)
        plan = step.plan(x)
        assert (plan.num_concurrent_kernels > plan.num_kernels / 2) == (sorus.get_num_threads() > 1)
        return [*(step(x) for _ in range(200)), *model.parameters()]

    assert_same_at_any_thread_count(compute)


def test_a_chain_keeps_its_order():
    chain = sorus.no_grad()(towers(1, 64)[0][0])
    assert sorus.compile(chain).plan(sorus.randn(8, 64)).num_concurrent_kernels == 0

"""`nn.HashEmbedding` against PyTorch's plain table and a dict, and a cached one against one in memory."""

import copy
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_script

import sorus
from sorus import nn, optim
from sorus.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")

KEYS = np.array([-(2**63), 2**63 - 1, 0, -1, *np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 2996)])
OPTIMIZERS = {
    "SGD": {"lr": 0.5},
    "Adagrad": {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.2},
    "SparseAdam": {"lr": 0.1, "eps": 1e-3},
}
COMPILERS = {
    "eager": lambda step: step,
    "compiled": sorus.compile(fullgraph=True),
    "budget": sorus.compile(memory_budget="8MiB"),
}


def numbers(step, size=(80, 5)):
    return (np.random.default_rng(step).zipf(1.1, size) - 1) % len(KEYS)


def keys(step, size=(80, 5)):
    return sorus.from_numpy(KEYS[numbers(step, size)])


def stepper(table, optimizer, compiler=COMPILERS["eager"]):
    @compiler
    def step(batch):
        loss = table(batch).sin().mean(0).sum() + table(batch[:7]).cos().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def contents(table):
    """All of the state, in an order that does not depend on the cache."""
    state = table.state_dict()
    order, waiting = state["keys"].argsort(), state["candidates"]
    rows = [state[name][order].tolist() for name in ("keys", "values", "state", "idle")]
    return state["header"].tolist(), *rows, sorted(waiting.tolist())


@pytest.mark.parametrize("cache_rows", [None, 50])
@pytest.mark.parametrize("mode", COMPILERS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_is_that_of_pytorchs_plain_table(name, mode, cache_rows):
    table = nn.HashEmbedding(6, seed=1, cache_rows=cache_rows)
    first = nn.HashEmbedding(6, seed=1)(sorus.from_numpy(KEYS)).detach().numpy()
    plain = torch.nn.Embedding.from_pretrained(torch.tensor(first), freeze=False, sparse=True)
    optimizers = [
        getattr(fw.optim, name)(each.parameters(), **OPTIMIZERS[name]) for fw, each in [(sorus, table), (torch, plain)]
    ]
    ours, theirs = stepper(table, optimizers[0], COMPILERS[mode]), stepper(plain, optimizers[1])
    for step in range(8):
        assert_allclose(ours(keys(step)), theirs(torch.from_numpy(numbers(step))), atol=1e-4)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] *= 0.9
    seen = np.unique([numbers(step) for step in range(8)])
    assert table.keys().tolist() == sorted(KEYS[seen]) and len(table) == len(seen)
    assert_allclose(table.values(), plain.weight.detach()[seen[KEYS[seen].argsort()]], atol=2e-5)
    assert mode == "eager" or ours.stats().traces <= 2


def test_a_new_row_is_normal_and_depends_only_on_the_seed_and_its_key():
    batch = sorus.arange(4000)
    rows = nn.HashEmbedding(25, seed=5, init_std=0.1)(batch).detach()
    assert sorus.equal(nn.HashEmbedding(25, seed=5, init_std=0.1, cache_rows=9)(batch.flip(0)), rows.flip(0))
    assert abs(rows.mean()) < 2e-3 and abs(rows.std() - 0.1) < 2e-3 and abs((rows[1:] * rows[:-1]).mean()) < 2e-4
    sorus.manual_seed(3)
    first, second = nn.HashEmbedding(2), nn.HashEmbedding(2)
    sorus.manual_seed(3)
    assert nn.HashEmbedding(2).seed == first.seed != second.seed and not sorus.equal(first(batch), second(batch))


class Model:
    """What the manual says, with a dict, for SGD with a rate of one on the sum of the rows."""

    def __init__(self, admit_after, evict_after):
        self.admit_after, self.evict_after = admit_after, evict_after
        self.rows, self.sightings, self.idle, self.fresh = {}, {}, {}, nn.HashEmbedding(2, seed=7)

    def get(self, batch):
        return [self.rows.get(key, np.zeros(2)) for key in batch]

    def look_up(self, batch):
        for key in batch:
            self.sightings[key], self.idle[key] = self.sightings.get(key, 0) + 1, 0
            if key not in self.rows and self.sightings[key] >= self.admit_after:
                self.rows[key] = self.fresh(sorus.tensor(key)).detach().numpy()
        return self.get(batch)

    def erase(self, batch):
        for table in (self.rows, self.sightings, self.idle):
            for key in batch:
                table.pop(key, None)

    def step(self, batch):
        self.idle = {key: 0 if key in batch else idle + 1 for key, idle in self.idle.items()}
        self.rows = {key: row - batch.count(key) for key, row in self.rows.items()}
        self.erase([key for key, idle in self.idle.items() if idle >= (self.evict_after or sorus.inf)])


@pytest.mark.parametrize("cache_rows", [None, 1, 8])
@pytest.mark.parametrize(("admit_after", "evict_after"), [(1, None), (3, None), (1, 1), (2, 5)])
def test_random_calls_agree_with_a_dict_and_increments_keep_a_copy_current(admit_after, evict_after, cache_rows):
    options = {"admit_after": admit_after, "evict_after": evict_after, "cache_rows": cache_rows}
    table, model = nn.HashEmbedding(2, seed=7, **options), Model(admit_after, evict_after)
    follower, optimizer = nn.HashEmbedding(2, **options), optim.SGD(table.parameters(), 1.0)
    rng = np.random.default_rng(admit_after)
    for _ in range(400):
        batch = KEYS[rng.integers(0, 40, rng.integers(0, 9))].tolist()
        tensor, action = sorus.tensor(batch, dtype=sorus.int64), rng.integers(10)
        expected = None
        if action < 4:
            (found := table.train()(tensor)).sum().backward()
            optimizer.step(), optimizer.zero_grad()
            expected = model.look_up(batch)
            model.step(batch)
        elif action == 4:
            found, expected = (table.eval() if rng.integers(2) else table.get)(tensor), model.get(batch)
            assert table.contains(batch).tolist() == [key in model.rows for key in batch]
        elif action == 5:
            table.put(batch, values := sorus.randn(len(batch), 2))
            model.rows |= dict(zip(batch, values.numpy()))
            model.idle |= dict.fromkeys(batch, 0)
        elif action == 6:
            table.erase(batch[:3]), model.erase(batch[:3])
        elif action == 7:
            table.prefetch(batch)
        elif action == 8:
            follower.import_rows(table.export_rows(incremental=True))
            assert contents(follower) == contents(table)
        else:
            assert table.keys().tolist() == sorted(model.rows)
            table.load_state_dict(table.state_dict()) if rng.integers(4) == 0 else None
        if expected is not None:
            assert_allclose(found.detach(), np.reshape(expected, (-1, 2)), atol=1e-4)


@pytest.mark.parametrize("cache_rows", [3, 200])
def test_a_cached_table_has_the_same_bits_and_a_bounded_file(cache_rows, tmp_path):
    tables = [nn.HashEmbedding(96, seed=0, cache_rows=rows, swap_dir=tmp_path) for rows in (None, cache_rows)]
    for name, steps in [("SGD", range(5)), ("SparseAdam", range(5, 120))]:
        steppers = [stepper(table, getattr(optim, name)(table.parameters(), **OPTIMIZERS[name])) for table in tables]
        for step in steps:
            tables[1].prefetch(keys(step + 1))
            assert steppers[0](keys(step)) == steppers[1](keys(step))
    assert contents(tables[0]) == contents(tables[1])
    plain, cached = (table.stats() for table in tables)
    assert plain.hit_rate == 1 and plain.reads == 0 < cached.waits <= cached.reads and cached.hit_rate < 0.9
    assert cached.writes > 5 * cached.rows and cached.disk_bytes < 2.3 * plain.memory_bytes
    assert cached.memory_bytes < plain.memory_bytes / 5 and list(tmp_path.iterdir()) == []


def test_a_prefetch_spares_the_lookup_its_reads_and_frequent_rows_stay():
    table, hot = nn.HashEmbedding(64, cache_rows=400), sorus.arange(100)
    for start in range(100, 3000, 100):
        table(hot), table(hot + start)
    assert table.stats().reads == 0
    table.prefetch(hot + 100)
    assert table.stats().reads == 100
    table(hot + 100)
    assert table.stats().waits == 0


def test_rows_that_the_system_has_not_cached_are_prefetched_too(tmp_path):
    table, ids = nn.HashEmbedding(512, cache_rows=1000, swap_dir=tmp_path), sorus.arange(4000)
    rows = sorus.randn(4000, 512)
    table.put(ids, rows)
    (link,) = (path for path in Path("/proc/self/fd").iterdir() if path.resolve().parent == tmp_path)
    for first in range(0, 3000, 500):
        os.fsync(int(link.name))
        os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)
        table.get(ids[first : first + 200])  # so that some of the batch is at hand
        table.prefetch(batch := ids[first : first + 500])
        assert table.stats().reads == first + 500
        assert sorus.equal(table(batch), rows[batch]) and table.stats().waits == 0
    assert sorus.equal(table.values(), rows)


@pytest.mark.parametrize("cache_rows", [None, 4])
def test_keys_may_come_and_go_between_a_batch_s_prefetch_lookup_and_step(cache_rows):
    table, batch = nn.HashEmbedding(1, init_std=0, cache_rows=cache_rows), sorus.tensor([1, 2, 3])
    table.put([1, 2], [[10], [20]])
    table.prefetch(batch)
    table.put([3], [[30]])
    assert (rows := table(batch)).tolist() == [[10], [20], [30]]
    rows.sum().backward()
    table.erase([2]), table.put([4], [[40]])
    optim.SGD(table.parameters(), lr=1).step()
    assert table.get([1, 2, 3, 4]).tolist() == [[9], [0], [29], [40]]


def test_an_increment_has_only_the_changes_and_must_come_in_order():
    table, other = nn.HashEmbedding(2), nn.HashEmbedding(2)
    table(sorus.arange(9))
    whole = table.export_rows()
    table.put([3], [[1, 2]]), table.erase([4])
    first, second = table.export_rows(incremental=True), table.export_rows(incremental=True)
    assert [first["keys"].tolist(), first["removed"].tolist(), second["keys"].tolist()] == [[3], [4], []]
    other.import_rows(whole)
    with pytest.raises(ValueError, match="does not follow"):
        other.import_rows(second)
    assert len(other) == 9


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_goes_on_with_the_same_bits(copier):
    table = nn.HashEmbedding(3, admit_after=2, evict_after=3, cache_rows=30)
    optimizer = optim.SparseAdam(table.parameters(), 0.1)
    for step in range(3):
        stepper(table, optimizer)(keys(step))
    pairs = (table, optimizer), copier((table, optimizer))
    for step in range(3, 7):
        assert stepper(*pairs[0])(keys(step)) == stepper(*pairs[1])(keys(step))
    assert contents(pairs[0][0]) == contents(pairs[1][0])


def test_a_state_of_version_1_loads():
    table = nn.HashEmbedding(2, admit_after=2)
    table.load_state_dict(sorus.load(Path(__file__).parent / "data" / "table_v1.safetensors"))
    assert table.seed == 5 and table.get([-3, 8]).tolist() == [[0.5, 1.5], [0, 0]]
    assert table.state_dict()["state"].tolist() == [[1, 1]] and table(sorus.tensor(8)).all()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(values=state["values"][:, :1]), "'values'"),
        (lambda state: state.update(keys=state["keys"].float()), "'keys'"),
        (lambda state: state["header"][3].fill_(9), "damaged"),
        (lambda state: state["header"][0].fill_(2), "format 2"),
        (lambda state: state["header"][7].fill_(2), "2 shards"),
        (lambda state: state.pop("idle"), "Missing.*idle"),
    ],
)
def test_a_bad_state_changes_nothing(damage, message):
    table, other = nn.HashEmbedding(2), nn.HashEmbedding(2)
    table.put([1], [[2, 3]]), other(sorus.arange(5))
    damage(state := other.state_dict())
    with pytest.raises(RuntimeError, match=message):
        table.load_state_dict(state)
    assert table.values().tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: nn.HashEmbedding(0), ValueError, "dimension"),
        (lambda: nn.HashEmbedding(2, cache_rows=0), ValueError, "cache_rows"),
        (lambda: nn.HashEmbedding(2, evict_after=2**40), ValueError, "evict_after"),
        (lambda: nn.HashEmbedding(2, cache_rows=1, swap_dir="/missing"), OSError, "missing"),
        (lambda: setattr(nn.HashEmbedding(2), "weight", nn.HashEmbedding(2).weight), AttributeError, "one module"),
        (lambda: nn.HashEmbedding(2)(sorus.ones(1)), TypeError, "integers"),
        (lambda: nn.HashEmbedding(2).put([1], [1.0, 2.0]), ValueError, r"shape \[1, 2\]"),
    ],
)
def test_bad_arguments(use, error, message):
    with pytest.raises(error, match=message):
        use()


def test_other_ways_to_train_it_are_refused():
    table = nn.HashEmbedding(2)
    table(sorus.tensor([0])).sum().backward()
    for step in (optim.AdamW(table.parameters()).step, optim.SGD(table.parameters(), momentum=0.9).step):
        with pytest.raises(RuntimeError, match="SparseAdam"):
            step()
    with pytest.raises(RuntimeError, match="no dense form"):
        table.weight.data.add_(table.weight.grad)


def test_clipping_and_backward_from_outside_a_compiled_module():
    table = nn.HashEmbedding(2)
    table.put([-5, 2**62], sorus.zeros(2, 2))
    sorus.compile(table, fullgraph=True)(sorus.tensor([-5, -5, -5, 2**62, 2**62, 2**62, 2**62])).sum().backward()
    assert table.weight.grad.coalesce().indices().tolist() == [[-5, 2**62]]
    assert_allclose(nn.utils.clip_grad_norm_(table.parameters(), 2**0.5), 5 * 2**0.5, rtol=1e-6)
    optim.SGD(table.parameters(), 1.0).step()
    assert_allclose(table.values()[:, 0], [-0.6, -0.8], rtol=1e-5)


def test_a_plan_keeps_the_order_and_updates_only_after_its_checks():
    table, other = nn.HashEmbedding(1), nn.Embedding(3, 1)
    optimizer = optim.SGD(table.parameters(), 1.0)

    @sorus.compile(fullgraph=True)
    def step(key, index):
        table.put(key, sorus.ones(1, 1))
        (before := table(key)).sum().backward()
        optimizer.step(), optimizer.zero_grad()
        return sorus.cat([before.detach(), table.get(key)]).flatten(), other(index).detach()

    step.plan(sorus.tensor([5]), sorus.tensor([0]))
    assert len(table) == 0
    for key in (5, 6):
        assert step(sorus.tensor([key]), sorus.tensor([0]))[0].tolist() == [1, 0]
    with pytest.raises(IndexError):
        step(sorus.tensor([7]), sorus.tensor([3]))
    assert table.keys().tolist() == [5, 6]


def test_a_checkpoint_does_not_count_its_sightings_twice():
    table = nn.HashEmbedding(2, admit_after=2)
    checkpoint(lambda key: table(key).sin(), sorus.tensor([1])).sum().backward()
    assert table.stats()[:2] == (0, 1)


def test_threads_share_a_cached_table():
    table, faults = nn.HashEmbedding(48, seed=0, cache_rows=100), []
    expected = nn.HashEmbedding(48, seed=0)(sorus.from_numpy(KEYS)).detach().numpy()

    def look_up(first):
        for step in range(first, first + 40):
            table.prefetch(keys(step + 1))
            faults.append(not np.array_equal(table(keys(step)).detach(), expected[numbers(step)]))

    threads = [threading.Thread(target=look_up, args=(100 * number,)) for number in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert faults == [False] * 160


def test_a_full_disk_loses_no_row_and_no_checkpoint_and_a_child_of_fork_is_refused(tmp_path):
    script = f"""
import os, resource, sorus
table, keys = sorus.nn.HashEmbedding(256, cache_rows=64), sorus.arange(2000)
manager = sorus.checkpoint.Manager({str(tmp_path)!r}, dict(table=table), background=False, keep=1)
table.put(keys[:300], first := sorus.randn(300, 256))
manager.save(1)
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1))
for action in (lambda: table(keys), lambda: manager.save(2)):
    try:
        action()
    except OSError as error:
        print("too large" in str(error), sorus.equal(table.get(keys[:300]), first))
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
print(sorus.equal(table(keys)[300:], sorus.nn.HashEmbedding(256, seed=table.seed)(keys[300:])))
print(manager.resume(), sorus.equal(table.values(), first), flush=True)
if os.fork() == 0:
    try:
        table(keys)
    except RuntimeError as error:
        print("fork" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(script).split() == ["True"] * 5 + ["1", "True", "True"]


def test_a_table_larger_than_the_process_trains_is_saved_and_resumes(tmp_path):
    script = f"""
import re, sorus
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
table, before = sorus.nn.HashEmbedding(512, cache_rows=2000), peak()
optimizer = sorus.optim.Adagrad(table.parameters())
for keys in sorus.arange(50_000).split(500):
    table(keys).sum().backward(), optimizer.step(), optimizer.zero_grad()
rows = table.get(probe := sorus.arange(0, 50_000, 97))
with sorus.checkpoint.Manager({str(tmp_path)!r}, dict(table=table)) as manager:
    manager.save(1)
    table.erase(probe)
    print(manager.resume(), sorus.equal(table.get(probe), rows), len(table), peak() - before)
"""
    *found, growth = run_script(script).split()
    assert found == ["1", "True", "50000"] and int(growth) < 80  # of 195 MiB


def test_a_table_from_the_meta_device_loads_by_assignment():
    source = nn.HashEmbedding(2)
    source.put([7], [[1.0, 2.0]])
    with sorus.device("meta"):
        table = nn.HashEmbedding(2)
    table.load_state_dict(source.state_dict(), assign=True)
    assert table(sorus.tensor([7])).tolist() == [[1, 2]]


def test_an_average_of_models_warns_of_a_table():
    with pytest.warns(UserWarning, match="not averaged"):
        sorus.optim.swa_utils.AveragedModel(nn.Sequential(nn.HashEmbedding(2)))


def test_a_put_that_fails_makes_no_random_rows():
    script = """
import resource, sorus
table = sorus.nn.HashEmbedding(256, cache_rows=10)
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1))
try:
    table.put(sorus.arange(5000), sorus.zeros(5000, 256))
except OSError:
    print(0 < len(table) < 5000, table.values().any().item())
"""
    assert run_script(script).split() == ["True", "False"]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_key_that_is_admitted_later_had_no_row_in_an_earlier_lookup(compiler, depth):
    table, scale = nn.HashEmbedding(2, admit_after=2), sorus.ones(2, requires_grad=True)
    optimizer, key = optim.SGD(table.parameters(), 1), sorus.tensor([1])

    def scaled(depth):
        return checkpoint(scaled, depth - 1).sin() if depth else table(key).add_(1) * scale - scale

    @COMPILERS[compiler]
    def step():
        first, row = scaled(depth), table(key)
        (100 * first + row).sum().backward()
        norm = nn.utils.clip_grad_norm_(table.parameters(), 9)
        optimizer.step()
        return norm, row.detach()

    norm, row = step()
    assert scale.grad.tolist() == [0, 0] and norm.item() == pytest.approx(2**0.5)
    assert_allclose(table.values(), row - 1, rtol=1e-6)


def test_adagrad_with_another_first_sum_starts_anew():
    table = nn.HashEmbedding(1, init_std=0)
    for key, initial in enumerate([0, 99]):
        optimizer = optim.Adagrad(table.parameters(), 1, initial_accumulator_value=initial)
        table(sorus.tensor([key])).backward(), optimizer.step(), optimizer.zero_grad()
    assert_allclose(table.values(), [[-1], [-0.1]], rtol=1e-6)


def test_what_would_have_no_effect_is_refused_and_a_frozen_table_stays_as_it_is():
    table = nn.HashEmbedding(2).requires_grad_(False)
    assert not table(keys(0)).any() and len(table) == 0
    table.requires_grad_()(keys(0)).sum().backward()
    with pytest.raises(NotImplementedError, match="sum"):
        table.weight.grad.sum(1)
    with pytest.raises(AttributeError, match="admit_after is fixed"):
        table.admit_after = 5
    table.weight.data = sorus.ones(3, 2)
    with pytest.raises(RuntimeError, match="use put"):
        table(keys(0))


def test_tools_take_its_calls(tmp_path):
    table = nn.HashEmbedding(4)
    step = stepper(table, optim.Adagrad(table.parameters()))
    with sorus.profiler.profile() as profile, sorus.debug.dump(tmp_path), sorus.debug.check_numerics():
        step(keys(0))
    assert "hash_embedding_step" in profile.table(row_limit=100)
    assert_array_equal(table.double()(keys(0)).detach(), table.get(keys(0)))

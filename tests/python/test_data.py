"""Datasets, samplers, collation and the loader's worker processes."""

import collections
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from oracle import assert_same, check_raises, randint, randn, tensors

import sorus
from sorus.utils import data

Point = collections.namedtuple("Point", "x y")


class Calls(data.Dataset):
    def __init__(self, function, size=8):
        self.function, self.size = function, size

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.size


@pytest.fixture(autouse=True)
def no_worker_is_left_behind():
    yield
    assert not multiprocessing.active_children()


def test_collation():
    def run(fw):
        samples = [
            {"a": (i, i / 2, i > 0, "text"), "b": Point(randn(2, seed=i), np.uint8(i)), "c": [fw.ones(2) * i]}
            for i in range(3)
        ]
        batch, single = fw.utils.data.default_collate(samples), fw.utils.data.default_convert(samples[1])
        return [(list(x.values()), [type(part).__name__ for part in x.values()]) for x in (batch, single)]

    assert_same(run(sorus), run(torch))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3},
        {"batch_size": 3, "drop_last": True, "sampler": [4, -1, 0, 2]},
        {"batch_size": None},
        {"batch_sampler": [[1], [5, 5, 0]]},
        {"batch_size": 2, "collate_fn": list},
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_batches(options, workers):
    def run(fw, workers):
        x, y = tensors(fw, [randn(2, 10).T, randint(0, 5, 10)])
        whole = fw.utils.data.TensorDataset(x, y, x.bfloat16())
        part = fw.utils.data.Subset(whole, [9, 1, 3, 4, 7, 0, 2])
        loaders = [fw.utils.data.DataLoader(d, num_workers=workers, **options) for d in (part, part + whole)]
        return [(len(loader), list(loader)) for loader in loaders]

    assert_same(run(sorus, workers), run(torch, 0), strides=workers == 0)


def test_overridden_access_is_not_bypassed():
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Batched(Calls):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    for dataset, expected in ((Doubled(sorus.arange(4)), [6, 2]), (Batched(None), [2, 2])):
        assert next(iter(data.DataLoader(data.Subset(dataset, [3, 1]), 2))).tolist() == expected


@pytest.mark.parametrize(("workers", "batch_size", "drop_last"), [(0, 3, False), (2, 3, True), (2, None, False)])
def test_streams(workers, batch_size, drop_last):
    def run(fw):
        class Stream(fw.utils.data.IterableDataset):
            def __iter__(self):
                info = fw.utils.data.get_worker_info()
                return iter(range(100, 102) if info and info.id else range(5))

        loader = fw.utils.data.DataLoader(Stream() + Stream(), batch_size, num_workers=workers, drop_last=drop_last)
        return list(loader)

    assert_same(run(sorus), run(torch))


def test_samplers_and_splits():
    sorus.manual_seed(0)
    assert sorted(data.RandomSampler(range(5), num_samples=10)) == sorted([*range(5)] * 2)
    assert set(data.RandomSampler(range(3), True, 100)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    counts = collections.Counter(data.WeightedRandomSampler([1, 0, 9], 1000))
    assert counts[1] == 0 and 850 < counts[2] < 950
    for lengths in ([0.5, 0.25, 0.25], [4, 7]):
        parts, again = (data.random_split(range(11), lengths, sorus.Generator().manual_seed(1)) for _ in range(2))
        assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(11), lengths)))
        assert sorted(x for part in parts for x in part) == list(range(11))
        assert parts[0].indices == again[0].indices != list(range(len(parts[0])))


def epochs(dataset, seed=0, **options):
    sorus.manual_seed(seed)
    loader = data.DataLoader(dataset, 4, **options)
    return [sorus.cat(list(loader)).tolist() for _ in range(2)]


def test_the_order_depends_on_the_seed_alone():
    first, second = expected = epochs(range(30), shuffle=True)
    assert first != second and sorted(first) == list(range(30)) and epochs(range(30), 1, shuffle=True) != expected
    assert epochs(range(30), shuffle=True, num_workers=3) == expected
    assert epochs(range(30), shuffle=True, num_workers=2, persistent_workers=True, prefetch_factor=1) == expected


def test_spawned_workers():
    assert sorus.cat(list(data.DataLoader(range(5), 2, num_workers=1, multiprocessing_context="spawn"))).tolist() == [
        *range(5)
    ]


def test_workers_are_seeded_apart():
    noise = Calls(lambda _: np.array([random.random(), np.random.rand(), sorus.rand(()).item()]))
    values = epochs(noise, num_workers=2)
    assert values == epochs(noise, num_workers=2)
    assert len(np.unique(values)) == np.size(values)


def test_persistent_workers_start_afresh_after_an_early_exit():
    def initialise(number):
        data.get_worker_info().dataset.function = lambda index: (index, number, os.getpid())

    loader = data.DataLoader(Calls(None), None, num_workers=2, persistent_workers=True, worker_init_fn=initialise)
    first = next(iter(loader))
    samples = list(loader)
    assert samples[0] == first and [sample[:2] for sample in samples] == [[i, i % 2] for i in range(8)]


def test_prefetching_is_bounded_and_an_early_exit_ends_the_workers():
    requested = []
    sampler = (requested.append(i) or i for i in range(1000))
    for _ in data.DataLoader(Calls(lambda _: sorus.zeros(1 << 18)), sampler=sampler, num_workers=2, prefetch_factor=3):
        assert len(requested) == 2 * 3 + 1 and len(multiprocessing.active_children()) == 2
        break


def test_errors_keep_their_type_and_traceback():
    class BadSample(LookupError):
        def __init__(self, index, reason):
            super().__init__(f"sample {index} is {reason}")
            self.index, self.lock = index, threading.Lock()

    def faulty_read(index):
        if index == 1:
            raise BadSample(index, "torn")
        return open("") if index == 2 else threading.Lock() if index == 3 else next(iter(())) if index == 4 else index

    batches = iter(data.DataLoader(Calls(faulty_read), None, num_workers=2))
    assert next(batches) == 0
    with pytest.raises(BadSample, match="^sample 1 is torn$") as caught:
        next(batches)
    assert caught.value.index == 1 and "faulty_read" in str(caught.value.__cause__)
    for kind, text in ((FileNotFoundError, "No such file"), (TypeError, "pickle"), (RuntimeError, "StopIteration")):
        with pytest.raises(kind, match=text):
            next(batches)
    assert list(batches) == [5, 6, 7]
    with pytest.raises(ZeroDivisionError):
        list(data.DataLoader(range(4), num_workers=1, worker_init_fn=lambda number: 1 / number))


@pytest.mark.parametrize(
    ("fault", "timeout", "text"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 0, "worker 1 .* signal 9"),
        (lambda: sys.exit(3), 0, "worker 1 .* exited with 3"),
        (signal.pause, 0.2, "timed out"),
    ],
)
def test_a_lost_worker_is_an_error(fault, timeout, text):
    with pytest.raises(RuntimeError, match=text):
        list(data.DataLoader(Calls(lambda index: fault() if index == 3 else index), num_workers=2, timeout=timeout))


def test_ctrl_c_while_waiting_ends_even_persistent_workers():
    def interrupt_once(index):
        if index == 2 and first_time:
            os.kill(os.getppid(), signal.SIGINT)
            signal.pause()
        return index

    first_time, loader = True, data.DataLoader(Calls(interrupt_once), None, num_workers=2, persistent_workers=True)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    signal.signal(signal.SIGINT, previous)
    assert not multiprocessing.active_children()
    first_time = False
    assert list(loader) == [*range(8)]


ENDLESS_TRAINING = """
import signal, time
from sorus.utils.data import DataLoader
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in DataLoader(range(100), num_workers=2, persistent_workers=True):
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("interrupt", [True, False])
def test_no_process_outlives_the_program(interrupt):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", ENDLESS_TRAINING], start_new_session=True, **pipes) as program:
        assert program.stdout.readline() == b"\n"
        if interrupt:
            os.killpg(program.pid, signal.SIGINT)  # a terminal signals the workers too
        else:
            program.kill()
        output, _ = program.communicate(timeout=30)  # the pipe ends when the last worker has gone
    assert output.count(b"Traceback") == interrupt


@pytest.mark.parametrize(
    "fn",
    [
        lambda d: d.DataLoader(range(3), shuffle=True, sampler=[0]),
        lambda d: d.DataLoader(range(3), batch_size=2, batch_sampler=[[0]]),
        lambda d: d.DataLoader(range(3), batch_size=0),
        lambda d: d.DataLoader(range(3), num_workers=-1),
        lambda d: d.DataLoader(range(3), prefetch_factor=2),
        lambda d: d.DataLoader(d.ChainDataset([]), shuffle=True),
        lambda d: d.DataLoader([], shuffle=True),
        lambda d: setattr(d.DataLoader(range(3)), "batch_size", 2),
        lambda d: d.random_split(range(5), [2, 2]),
        lambda d: d.ConcatDataset([range(2), range(2)])[4],
        lambda d: d.default_collate([[1], [1, 2]]),
        lambda d: d.default_collate([np.ones(1), np.ones(2)]),
        lambda d: d.default_collate([None]),
    ],
)
def test_misuse(fn):
    check_raises(lambda fw: fn(fw.utils.data))

"""Makes each block of a job fail in turn, then each place where it uses the C++ heap, and each of its calls on files.

A disturbed job either raises the fitting error or gives the right result. Either way it leaves no tensor, descriptor or
temporary file behind, and is right when it is run again. It needs failing_calls.cpp in LD_PRELOAD.
"""

import array
import contextlib
import ctypes
import gc
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import sorus
from sorus import _C, nn
from sorus.nn import functional as F

CALLS = ctypes.CDLL(None)
CALLS.fail_after.argtypes, CALLS.stop_failing.restype = [ctypes.c_int64, ctypes.c_bool], ctypes.c_char_p


def conversions():
    """The starts and ends of nanobind's code for arguments, which aborts if it gets no memory."""
    mappings = Path("/proc/self/maps").read_text().splitlines()
    base = int(next(line for line in mappings if Path(_C.__file__).name in line).partition("-")[0], 16)
    symbols = subprocess.check_output(["nm", "--print-size", _C.__file__], text=True)
    found = re.findall(r"^(\w+) (\w+) [tTW] _ZZ?N8nanobind6detail(?:\d+\w+_caster|11func_create)", symbols, re.M)
    return sorted(base + int(start, 16) + end for start, size in set(found) for end in (0, int(size, 16)))


SPARED = array.array("L", conversions())
CALLS.spare(ctypes.c_void_p(SPARED.buffer_info()[0]), len(SPARED))


def values(tree):
    if isinstance(tree, dict):
        return {key: values(item) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        return [values(item) for item in tree]
    return tree.detach().numpy().tobytes() if sorus.is_tensor(tree) else tree


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.convolution, self.norm = nn.Embedding(9, 8), nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.recurrent, self.head = nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 9)

    def forward(self, ids):
        x = self.norm(self.convolution(self.rows(ids).mT)).relu().mT
        return self.head(self.recurrent(self.encoder(x))[0])


def wide_network():
    return nn.Sequential(nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 128))


class Job:
    """`run` is what is disturbed. It follows `reset`, and is followed by `result` or else by `check_failure`."""

    def reset(self):
        pass

    def result(self):
        return values(self.made)

    def check_failure(self):
        pass

    def has_finished(self, expected):
        """The heap can also fail a job whose work is done."""
        return False


class EagerStep(Job):
    def __init__(self):
        self.model, self.x = self.make()
        self.optimizer = sorus.optim.AdamW(self.model.parameters())
        self.step = self.eager_step
        self.eager_step(self.x)
        self.start = {name: tensor.clone() for name, tensor in self.state().items()}

    def make(self):
        return Network(), sorus.randint(9, (4, 3))

    def eager_step(self, x):
        self.optimizer.zero_grad()
        loss = F.log_softmax(self.model(x), -1).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def state(self):
        moments = self.optimizer.state_dict()["state"]
        return self.model.state_dict() | {(index, key): each[key] for index, each in moments.items() for key in each}

    def reset(self):
        """It writes in place, so that a plan stays valid."""
        sorus.manual_seed(0)
        for name, tensor in self.state().items():
            tensor.copy_(self.start[name])

    def run(self):
        self.made = self.step(self.x)

    def result(self):
        return [self.made.item(), self.weights()]

    def weights(self):
        return sorus.cat([each.flatten() for each in self.model.parameters()]).tolist()

    def has_finished(self, expected):
        with contextlib.suppress(sorus.OutOfMemoryError):
            return self.weights() == expected[1]


class QueuedStep(EagerStep):
    stream = sorus.Stream()

    def run(self):
        with self.stream:
            try:
                super().run()
            finally:
                self.stream.synchronize()


class ReplayedStep(EagerStep):
    def __init__(self):
        super().__init__()
        self.step = sorus.compile(self.eager_step, fullgraph=True)

    def check_failure(self):
        for name, tensor in self.model.state_dict().items():
            assert sorus.equal(tensor, self.start[name]), f"a failed step has changed {name}"


class FirstCompiledStep(ReplayedStep):
    def reset(self):
        super().reset()
        self.step = sorus.compile(self.eager_step, fullgraph=True)


class BudgetedStep(EagerStep):
    def __init__(self):
        super().__init__()
        plan = sorus.compile(self.eager_step).plan(self.x)
        self.budget = (plan.min_budget_bytes + plan.peak_bytes) // 2
        self.step = sorus.compile(self.eager_step, memory_budget=self.budget)

    def make(self):
        return wide_network(), sorus.randn(64, 128)

    def check_failure(self):
        for name, tensor in self.model.state_dict().items():
            with contextlib.suppress(OSError, sorus.OutOfMemoryError):  # it may be invalid, but not wrong
                assert sorus.equal(tensor, self.start[name]), f"a failed step has changed {name}"


class FirstBudgetedStep(BudgetedStep):
    def has_finished(self, expected):
        return super().has_finished(expected) and len(self.optimizer.state) > 0

    def reset(self):
        self.optimizer = sorus.optim.AdamW(self.model.parameters())
        for parameter in self.model.parameters():
            parameter.data = sorus.empty_like(parameter)
        super().reset()
        self.step = sorus.compile(self.eager_step, memory_budget=self.budget)


class ControlFlowAndSparse(Job):
    def __init__(self):
        self.x, self.matrix = sorus.rand(6, 6).requires_grad_(), sorus.eye(6).roll(1, 0).to_sparse_csr()

    def function(self, x):
        y = sorus.cond(x.sum() > 0, lambda x: (x @ x).tanh(), lambda x: -x, (x,))
        grown = sorus.while_loop(lambda z: z.sum() < 500, lambda z: (z @ z + 1,), (y.detach(),))
        return grown, sorus.autograd.grad((self.matrix @ y).sort().values.cumsum(1).sum(), x)

    def run(self):
        self.made = [self.function(self.x), sorus.compile(self.function)(self.x)]


class Quantize(Job):
    def reset(self):
        sorus.manual_seed(0)
        self.model = wide_network()

    def run(self):
        sorus.quantize(self.model, 4)
        self.made = None

    def result(self):
        return self.model(sorus.ones(128)).tolist()

    def check_failure(self):
        assert not any(map(sorus.quantized_bits, self.model.parameters()))


class Save(Job):
    def __init__(self):
        self.model = wide_network().eval()

    def reset(self):
        Path("file").write_bytes(b"old")

    def run(self):
        sorus.save({"model": self.model.state_dict(), "view": self.model[0].weight.T}, "file")

    def result(self):
        return Path("file").read_bytes()

    def check_failure(self):
        assert self.result() == b"old"


class Export(Save):
    def run(self):
        sorus.onnx.export(self.model, (sorus.ones(2, 128),), "file")


class Load(Job):
    def __init__(self):
        sorus.save(wide_network().state_dict(), "file")

    def run(self):
        self.made = [sorus.load("file", mmap=True), sorus.load("file", mmap=False)]
        with sorus.memory.load_to_swap():
            self.made.append(sorus.load("file"))


class RunOnnx(Job):
    def __init__(self):
        self.x = sorus.randn(2, 128)
        sorus.onnx.export(wide_network(), (self.x,), "file")

    def run(self):
        model = sorus.onnx.load("file").requires_grad_(False)
        self.made = [model(self.x), sorus.compile(model)(self.x)]


class CachedTable(Job):
    def __init__(self):
        self.batches = sorus.randint(300, (4, 100))

    def run(self):
        table = nn.HashEmbedding(2048, seed=0, cache_rows=128)
        optimizer = sorus.optim.Adagrad(table.parameters())
        for keys, following in itertools.pairwise(self.batches):
            table.prefetch(following)
            table(keys).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        self.made = table.values()


class Checkpoint(Job):
    """The earlier checkpoint or the later one can always be resumed."""

    def __init__(self):
        self.model = nn.Linear(4, 4)

    def manager(self):
        return sorus.checkpoint.Manager("checkpoints", {"model": self.model}, keep=1)

    def save(self, step):
        with self.manager() as manager:
            manager.resume()
            nn.init.constant_(self.model.weight, step)
            manager.save(step)

    def reset(self):
        for path in sorted(Path().rglob("*"), reverse=True):
            path.rmdir() if path.is_dir() else path.unlink()
        self.save(1)

    def run(self):
        self.save(2)

    def result(self):
        with self.manager() as manager:
            assert manager.resume() == self.model.weight.mean().item()
        return self.model.weight.tolist()

    def check_failure(self):
        assert self.result()[0][0] in (1, 2)


class Observed(Job):
    def __init__(self):
        self.x = sorus.rand(4, 4).requires_grad_()

    def reset(self):
        if self.fault in HEAP_FAULTS:  # libstdc++ aborts if it gets no memory while it lists a folder
            shutil.rmtree("dump", ignore_errors=True)

    def run(self):
        with (
            sorus.profiler.profile() as profile,
            sorus.debug.dump("dump", content="full", overwrite=True),
            sorus.debug.check_numerics(),
            sorus.summary.SummaryWriter("summaries") as writer,
        ):
            self.made = sorus.autograd.grad((self.x @ self.x).tanh().sum(), self.x)
            writer.add_histogram("gradient", self.made[0], 0)
        profile.export_chrome_trace("trace.json")


@contextlib.contextmanager
def no_memory(count, happened):
    before = sorus.memory.stats()["allocations"]
    _C.ration_blocks(count)
    try:
        yield
    except sorus.OutOfMemoryError:
        happened += ["error"]
    finally:
        _C.ration_blocks(None)
    happened += ["fault"] * (sorus.memory.stats()["allocations"] - before == count)


@contextlib.contextmanager
def no_heap(count, happened, for_good=False):
    CALLS.fail_at_new_site(for_good)
    try:
        yield
    except (sorus.OutOfMemoryError, MemoryError):
        happened += ["error"]
    finally:
        happened += ["fault"] * bool(CALLS.stop_failing())


def a_full_heap(count, happened):
    return no_heap(count, happened, for_good=True)


HEAP_FAULTS = (no_heap, a_full_heap)


@contextlib.contextmanager
def a_bad_call(count, happened, for_good=False):
    CALLS.fail_after(count, for_good)
    try:
        yield
    except OSError:
        happened += ["error"]
    finally:
        happened += ["fault"] * bool(CALLS.stop_failing())


def a_dead_disk(count, happened):
    return a_bad_call(count, happened, for_good=True)


def leftovers():
    gc.collect()
    return sorus.memory.stats()["live_blocks"], len(os.listdir("/proc/self/fd")), list(Path().rglob("*.tmp"))


def sweep(job, fault):
    """Returns the number of errors."""
    job.fault = fault

    def undisturbed():
        job.reset()
        job.run()
        return job.result(), leftovers()

    undisturbed()
    gc.freeze()  # which makes the collections quick
    expected, errors = undisturbed(), 0
    for count in itertools.count():
        happened, where = [], f"{type(job).__name__} with {fault.__name__} after {count}"
        job.reset()
        with fault(count, happened):
            job.run()
        if "error" in happened:
            if fault not in HEAP_FAULTS or not job.has_finished(expected[0]):
                job.check_failure()
            errors += 1
        else:
            assert job.result() == expected[0], f"{where}: a wrong result"
        again = undisturbed()
        assert again[0] == expected[0], f"{where}: the next run is wrong"
        assert again[1] == expected[1], f"{where}: blocks, descriptors and files are {again[1]}, not {expected[1]}"
        if "fault" not in happened:
            return errors


JOBS = [
    EagerStep, QueuedStep, ReplayedStep, FirstCompiledStep, BudgetedStep, FirstBudgetedStep, ControlFlowAndSparse,
    Quantize, Save, Export, Load, RunOnnx, CachedTable, Checkpoint, Observed,
]  # fmt: skip

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for make in JOBS:
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                job = make()
                errors = {
                    fault.__name__: sweep(job, fault) for fault in (no_memory, *HEAP_FAULTS, a_bad_call, a_dead_disk)
                }
                print(make.__name__, errors, flush=True)
                assert any(errors.values())
                del job
                gc.unfreeze()

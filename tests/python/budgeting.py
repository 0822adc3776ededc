"""What the tests of memory budgets share: a small training problem that needs swapping in `BUDGET`."""

import os
from pathlib import Path

from compiling import training_step

import sorus
from sorus import nn, optim

MiB = 2**20
BUDGET = 2 * MiB


def deep_network(width=256, depth=6):
    layers = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.Tanh(), nn.Dropout(0.1))]
    return nn.Sequential(*layers, nn.Linear(width, 10))


class Problem:
    """Without options, its step is eager."""

    def __init__(self, make_optimizer=optim.AdamW, **options):
        sorus.manual_seed(0)
        self.model = deep_network()
        self.optimizer = make_optimizer(self.model.parameters(), lr=1e-3, eps=1e-4)
        self.batch = sorus.randn(64, 256), sorus.randint(10, (64,))
        self.function = training_step(self.model, self.optimizer)
        self.step = sorus.compile(self.function, **options) if options else self.function

    def train(self, steps=2, seed=1):
        sorus.manual_seed(seed)
        return [self.step(*self.batch) for _ in range(steps)]

    def state(self):
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [tensor.detach().clone() for tensor in (*self.model.parameters(), *moments)]


def allocated():
    return sorus.memory.stats()["allocated_bytes"]


def swap_files(folder):
    """The process's descriptors for files in the folder, as paths."""
    links = [path for path in Path("/proc/self/fd").iterdir() if path.is_symlink()]
    return [path for path in links if os.readlink(path).startswith(f"{folder}/")]

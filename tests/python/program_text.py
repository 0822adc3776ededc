"""A generated program: its lines of Python, and the tensors that it takes from outside."""

import functools
import math
import re
from dataclasses import dataclass, field

import numpy as np

import sorus
from sorus.utils.checkpoint import checkpoint

NAME = re.compile(r"\b[avwi]\d+\b")


SIDE_STREAM = sorus.Stream()


@functools.cache
def supply(dtype, count):
    """Random values to cut tensors from, which is quicker than drawing each."""
    values = np.random.default_rng(0).integers(*((0, 2) if dtype == "bool" else (-8, 9)), count)
    return sorus.tensor(values / 4 if "float" in dtype else values).to(getattr(sorus, dtype))


@dataclass(frozen=True)
class Spec:
    """A tensor from outside: an argument `a`, a captured tensor `w`, or an argument `i` of indices below `limit`."""

    shape: tuple
    dtype: str
    requires_grad: bool = False
    limit: int = 0

    def values(self, rng, shape=None):
        shape = self.shape if shape is None else shape
        count = math.prod(shape)
        values = supply(self.dtype, 1 << (count + 4096).bit_length())
        start = rng.randrange(len(values) - count)
        values = values[start : start + count].view(shape)
        return values * 1543 % self.limit if self.limit else values.clone()

    def make(self, rng):
        return self.values(rng).requires_grad_(self.requires_grad)


@dataclass
class Program:
    seed: int
    # "plain", "no_grad", "inner" (backward inside the function) or "outer" (backward through it).
    mode: str
    tensors: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    results: list = field(default_factory=list)
    optimizer: str = ""
    tolerance: float = 1e-4
    # Whether autograd records one of its writes in place.
    records_writes: bool = False
    uses_streams: bool = False
    is_budgeted: bool = False

    @property
    def arguments(self):
        return [name for name in self.tensors if name[0] != "w"]

    def source(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        return f"def f({', '.join(self.arguments)}):\n" + "".join(f"    {line}\n" for line in body)

    def __str__(self):
        head = [f"# seed {self.seed}, mode {self.mode}", *(f"# {name}: {spec}" for name, spec in self.tensors.items())]
        return "\n".join(head + [f"# optimizer = {self.optimizer}"] * bool(self.optimizer) + [self.source()])


def new_scope():
    return {"sorus": sorus, "F": sorus.nn.functional, "checkpoint": checkpoint, "side": SIDE_STREAM}


def storage_of(tensor):
    return tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()

"""Random ONNX nodes with their inputs, and the two oracles that judge them."""

import dataclasses
import itertools
import zlib

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

MICROSOFT = "com.microsoft"
onnxruntime.set_default_logger_severity(4)
MAKERS = {}  # by domain and operator


def cases(names, domain=""):
    """Registers a function of a `Draw` and an operator's name that returns a `Case`."""

    def register(make):
        MAKERS.update({(domain, name): make for name in names.split()})
        return make

    return register


class Setting(np.ndarray):
    """An input that decides a shape, so that it must be stored in the model for a trace to succeed."""


def setting(values, dtype=np.int64):
    return None if values is None else np.asarray(values, dtype).view(Setting)


class Case:
    """`inputs` has None where one is left out, and so may the attributes. `outputs` is a count, or a flag for each."""

    def __init__(self, inputs, opset=23, *, outputs=1, oracle="runtime", tolerance=1e-4, **attributes):
        self.inputs = list(inputs)
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        self.wanted = [True] * outputs if isinstance(outputs, int) else outputs
        self.opset, self.oracle, self.tolerance = opset, oracle, tolerance
        self.attributes = {name: value for name, value in attributes.items() if value is not None}
        self.domain = self.op = ""

    def __repr__(self):
        shown = [x if x is None or isinstance(x, Setting) else f"{x.dtype}{list(x.shape)}" for x in self.inputs]
        return f"{self.op}-{self.opset}({shown}, {self.attributes})"

    def model(self, store_settings, like=()):
        """The model, and the inputs that are not stored in it. The outputs get the types of `like`."""
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        given = {name: x for name, x in zip(names, self.inputs, strict=True) if name}
        stored = {name: x for name, x in given.items() if store_settings and isinstance(x, Setting)}
        feeds = {name: np.array(x) for name, x in given.items() if name not in stored}
        outputs = [f"y{i}" if wanted else "" for i, wanted in enumerate(self.wanted)]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, outputs, domain=self.domain, **self.attributes)],
            "case",
            [declare(name, x, x.shape) for name, x in feeds.items()],
            [declare(name, y) for name, y in itertools.zip_longest(filter(None, outputs), like)],
            [numpy_helper.from_array(np.array(x), name) for name, x in stored.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), *([helper.make_opsetid(self.domain, 1)] if self.domain else [])]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds

    def expected(self):
        if callable(self.oracle):
            return [np.asarray(y) for y in self.oracle(*(x if x is None else np.array(x) for x in self.inputs))]
        return evaluate(*self.model(store_settings=False), self.oracle)


def declare(name, like, shape=None):
    if like is None:
        return helper.make_empty_tensor_value_info(name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), shape)


def evaluate(model, feeds, oracle):
    if oracle == "reference":
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@dataclasses.dataclass
class Draw:
    rng: np.random.Generator

    def int(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def ints(self, count, least, most):
        return [self.int(least, most) for _ in range(count)]

    def one(self, *options):
        return options[self.int(0, len(options) - 1)]

    def maybe(self, value):
        return self.one(value, None)

    def flag(self):
        return self.one(None, 0, 1, 1)

    def real(self, least, most):
        return float(np.float32(self.rng.uniform(least, most)))

    def shape(self, least_rank=0, most_rank=4, least_size=1):
        return self.ints(self.int(least_rank, most_rank), least_size, 4)

    def broadcasting(self, shape):
        return [self.one(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank, least=1):
        return [int(axis) - self.one(0, rank) for axis in self.rng.permutation(rank)[: self.int(least, rank)]]

    def normal(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def uniform(self, shape, least, most):
        return np.asarray(self.rng.uniform(least, most, shape), np.float32)

    def integers(self, shape, least, most, dtype=np.int64):
        return np.asarray(self.rng.integers(least, most, shape, dtype, endpoint=True))

    def array(self, shape, dtype):
        """Integers come from the type's whole range."""
        if np.dtype(dtype).kind in "iu":
            return self.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
        return np.asarray(self.normal(*shape) > 0 if dtype is bool else self.normal(*shape), dtype)


def make_case(domain, op, seed):
    case = MAKERS[domain, op](Draw(np.random.default_rng([zlib.crc32(op.encode()), seed])), op)
    case.domain, case.op = domain, op
    return case

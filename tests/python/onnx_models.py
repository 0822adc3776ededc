"""Small ONNX models for the tests of the importer, whose oracle is ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import sorus


def parse(text, opset=18, **initializers):
    """A model in ONNX's text format. Local functions are in the domain `local`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    return model


def load(model):
    return sorus.onnx.load(model.SerializeToString())


def randn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def reference(model, *arrays):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options)
    return session.run(None, {i.name: to_numpy(x) for i, x in zip(session.get_inputs(), arrays, strict=True)})


def to_numpy(value):
    return [to_numpy(item) for item in value] if isinstance(value, list) else np.asarray(value)


def to_sorus(value):
    return [to_sorus(item) for item in value] if isinstance(value, list) else sorus.tensor(np.asarray(value))


def assert_same(ours, theirs, tol=2e-5):
    if isinstance(theirs, list | tuple):
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b, tol)
    else:
        np.testing.assert_allclose(ours.detach().numpy(), theirs, rtol=tol, atol=tol, strict=True)


def check(model, *arrays, compiles=True, tol=2e-5):
    """Eager and compiled calls give ONNX Runtime's results. Returns the plan's kernels, by name."""
    module, tensors, expected = load(model), [to_sorus(x) for x in arrays], reference(model, *arrays)
    assert_same(module(*tensors), expected, tol)
    if not compiles:
        return None
    compiled = sorus.compile(module, fullgraph=True)
    with sorus.no_grad():
        for _ in range(2):
            assert_same(compiled(*tensors), expected, tol)
        assert (compiled.stats().traces, compiled.stats().eager_calls) == (1, 0)
        return compiled.plan(*tensors).graph

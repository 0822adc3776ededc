"""Exports a model, and compares ONNX Runtime's results with eager ones."""

import io

import numpy as np
import onnx
import onnxruntime

import sorus
from sorus._tree import tensors_in

onnxruntime.set_default_logger_severity(4)


def export(model, args, **options):
    """The file, which has passed the checker."""
    file = io.BytesIO()
    sorus.onnx.export(model, args, file, **options)
    proto = onnx.load_from_string(file.getvalue())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def runner(proto):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [value.name for value in proto.graph.input]
    return lambda *args: session.run(None, {k: x.detach().numpy().copy() for k, x in zip(names, tensors_in(args))})


def assert_same(run, model, args, tolerance=2e-5):
    found = run(*args)
    with sorus.no_grad():
        expected = [x.detach().numpy() for x in tensors_in(model(*args))]
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
    for actual, desired in zip(found, expected):
        np.testing.assert_allclose(actual, desired, rtol=tolerance, atol=tolerance)


def make(shape, sizes):
    """A shape is a tuple of numbers and names for float32, or a function of the sizes that gives the tensor."""
    return shape(**sizes) if callable(shape) else sorus.randn([sizes.get(size, size) for size in shape])


def check(model, *shapes, sizes=({},), axes=None, tolerance=2e-5, **options):
    """Exports at the first of `sizes`, and runs at all. Each name in a shape is dynamic."""
    sorus.manual_seed(0)
    if isinstance(model, sorus.nn.Module):
        model.eval()
    axes = axes or [
        None if callable(shape) else {dim: size for dim, size in enumerate(shape) if isinstance(size, str)}
        for shape in shapes
    ]
    proto = export(model, tuple(make(shape, sizes[0]) for shape in shapes), dynamic_shapes=axes, **options)
    run = runner(proto)
    for chosen in sizes:
        assert_same(run, model, [make(shape, chosen) for shape in shapes], tolerance)
    return proto


def ops_of(proto):
    return [node.op_type for node in proto.graph.node if node.op_type != "Constant"]

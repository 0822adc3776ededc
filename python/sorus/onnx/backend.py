"""The `onnx.backend` interface: NumPy arrays in and out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import sorus
from sorus.onnx._info import ValueInfo
from sorus.onnx._model import Model

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_NUMPY_DTYPES = {
    (dtype := helper.tensor_dtype_to_np_dtype(number)).name: dtype for number in helper.get_all_tensor_dtypes()
}


def _declared_dtype(value: ValueInfo) -> np.dtype[Any] | None:
    return _NUMPY_DTYPES.get(value.type.rpartition("<")[2].rstrip(">"))


def _to_sorus(given: Any, value: ValueInfo | None) -> Any:
    if given is None or isinstance(given, sorus.Tensor):
        return given
    if isinstance(given, list | tuple):
        return [_to_sorus(item, value) for item in given]
    array = np.asarray(given)
    if value is not None and (declared := _declared_dtype(value)) is not None:
        if array.dtype != declared:
            raise TypeError(f"onnx: the input {value.name!r} must be {value}, but is {array.dtype}{list(array.shape)}")
        if value.dtype != sorus.bfloat16:  # a type that Sorus lacks has its values in a wider dtype
            array = array.astype(str(value.dtype).removeprefix("sorus."), copy=False)
    if array.dtype.name == "bfloat16":
        return sorus.tensor(array.astype(np.float32)).bfloat16()
    return sorus.tensor(array)


def _to_numpy(result: Any, value: ValueInfo) -> Any:
    if result is None or isinstance(result, list):
        return result and [_to_numpy(item, value) for item in result]
    if result.dtype == sorus.bfloat16:
        return result.float().numpy().astype(_NUMPY_DTYPES["bfloat16"])
    declared = _declared_dtype(value)
    is_declared = declared is not None and result.dtype == value.dtype
    return result.numpy().astype(declared, copy=False) if is_declared else result.numpy()


class _Outputs(tuple[Any, ...]):
    """The results by position or by name."""

    names: list[str]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._info = model.info

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is an array, a list of the inputs in order, or a dict of them by name."""
        _refuse_options(kwargs)
        args: list[Any] = []
        named = {}
        if isinstance(inputs, Mapping):
            declared = {value.name: value for value in self._info.inputs}
            named = {name: _to_sorus(given, declared.get(name)) for name, given in inputs.items()}
        else:
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            values = [*self._info.inputs, *[None] * len(listed)]
            args = [_to_sorus(given, value) for given, value in zip(listed, values, strict=False)]
        with sorus.no_grad():
            results = self.model(*args, **named)
        outputs = _Outputs(map(_to_numpy, results, self._info.outputs))
        outputs.names = [value.name for value in self._info.outputs]
        return outputs


def _refuse_options(options: Mapping[str, Any]) -> None:
    if options:
        raise NotImplementedError(f"onnx.backend: these options are not supported: {', '.join(options)}")


class Backend(base.Backend):
    """Runs models eagerly on the CPU. A model is a `ModelProto`, its bytes or a path."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | bytes | str | os.PathLike[str], device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        _refuse_options(kwargs)
        if not cls.supports_device(device):
            raise NotImplementedError(f"onnx.backend: the device {device!r} is not supported")
        return BackendRep(Model(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except NotImplementedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each of the node's named inputs. The one option is `opset_version`."""
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))

        def declare(name: str, dtype: np.dtype[Any] | None) -> onnx.ValueInfoProto:
            if dtype is None:
                return helper.make_empty_tensor_value_info(name)
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)

        dtypes = dict(zip(filter(None, node.output), (dtype for dtype, _ in outputs_info or ()), strict=False))
        graph = helper.make_graph(
            [node],
            "node",
            [declare(name, getattr(value, "dtype", None)) for name, value in given.items()],
            [declare(name, dtypes.get(name)) for name in node.output if name],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(given)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

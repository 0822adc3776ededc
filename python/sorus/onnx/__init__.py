"""ONNX models in and out. Only `sorus.onnx.backend` needs the `onnx` package."""

import importlib as _importlib
import typing as _typing

from sorus.onnx._export import TrainingMode as TrainingMode, export as export, is_in_onnx_export as is_in_onnx_export
from sorus.onnx._info import ModelInfo as ModelInfo, ValueInfo as ValueInfo, inspect as inspect
from sorus.onnx._model import Model as Model, load as load

if _typing.TYPE_CHECKING:
    from sorus.onnx import backend as backend


def __getattr__(name: str) -> _typing.Any:
    if name == "backend":
        return _importlib.import_module("sorus.onnx.backend")
    raise AttributeError(f"module 'sorus.onnx' has no attribute {name!r}")

"""An ONNX model as a module."""

from __future__ import annotations

import os
from typing import Any

from sorus import _C, Tensor
from sorus.nn import Module, Parameter
from sorus.onnx._info import ModelInfo, Source, ValueInfo, encode_source, model_info


class Model(Module):
    """What `load` returns. Its floating-point weights are parameters under their names in the file."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._program, weights = _C._onnx_load(*encode_source("onnx.load", source))
        self._paths: list[tuple[str, ...]] = []
        names: dict[tuple[Module, str], str] = {}
        self._is_matrix: list[bool] = []
        for path, is_parameter, is_matrix, tensor in weights:
            self._paths.append(self._register_weight(path.split("."), tensor, is_parameter, names))
            self._is_matrix.append(is_matrix)

    def _register_weight(
        self, parts: list[str], tensor: Tensor, is_parameter: bool, names: dict[tuple[Module, str], str]
    ) -> tuple[str, ...]:
        """A part that a module has as an attribute, such as "training", gets an underscore. `names` records that."""
        owner: Module = self
        path = []
        for index, part in enumerate(parts):
            if (owner, part) not in names:
                name = part
                while hasattr(owner, name):
                    name += "_"
                names[owner, part] = name
                if index + 1 < len(parts):
                    owner.add_module(name, Module())
                elif is_parameter:
                    owner.register_parameter(name, Parameter(tensor))
                else:
                    owner.register_buffer(name, tensor)
            path.append(names[owner, part])
            owner = getattr(owner, path[-1])
        return tuple(path)

    def _weights(self) -> list[Any]:
        """Looked up in each call, since a parameter may have been replaced."""
        weights = []
        for path in self._paths:
            found = self
            for name in path:
                found = getattr(found, name)
            weights.append(found)
        return weights

    def _never_quantized(self) -> list[Any]:
        """What passes for a parameter in a file may be a mask."""
        return [weight for weight, is_matrix in zip(self._weights(), self._is_matrix, strict=True) if not is_matrix]

    @property
    def info(self) -> ModelInfo:
        return model_info(self._program.info())

    @property
    def inputs(self) -> list[ValueInfo]:
        return self.info.inputs

    @property
    def outputs(self) -> list[ValueInfo]:
        return self.info.outputs

    def forward(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by position or by name. A sequence is a list of tensors, and an empty optional is None."""
        return self._program.run(args, kwargs, self._weights())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as it was read, with its current weights."""
        self._program.save(os.fsencode(path), self._weights())

    def extra_repr(self) -> str:
        info = self.info
        inputs = ", ".join(f"{value.name!r}: {value}" for value in info.inputs if not value.has_default)
        return f"({inputs}) -> ({', '.join(f'{value.name!r}: {value}' for value in info.outputs)})"


def load(source: Source) -> Model:
    """The model at a path, in bytes or in a binary file. Only a model at a path can have external data.

    Raises `NotImplementedError` with all the operators that are not supported, and `ValueError` for a broken file.
    """
    return Model(source)

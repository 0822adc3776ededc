"""What a model's file declares."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import IO, Any

import sorus
from sorus import _C

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output. `str` gives its type and shape, as in `float32[batch, 3]`."""

    name: str
    type: str
    """Such as "float32", "uint16" or "sequence<int64>"."""
    dtype: sorus.dtype | None
    """Of its tensors, if the file says and Sorus can hold them."""
    shape: tuple[int | str | None, ...] | None
    """Each size is fixed, symbolic or unknown. None if even the rank is unknown."""
    has_default: bool

    def __str__(self) -> str:
        if self.shape is None:
            return self.type
        sizes = ", ".join("?" if size is None else repr(size).strip("'\"") for size in self.shape)
        element, bracket, rest = self.type.partition(">")
        return f"{element}[{sizes}]{bracket}{rest}"


@dataclass(frozen=True)
class ModelInfo:
    """Operators outside the standard domain, which is "", are named "domain.Name"."""

    ir_version: int
    producer: str
    opsets: dict[str, int]
    metadata: dict[str, str]
    inputs: list[ValueInfo]
    """Those with defaults come last."""
    outputs: list[ValueInfo]
    op_counts: dict[str, int]
    unsupported_ops: list[str]
    weight_count: int
    weight_bytes: int


def model_info(fields: dict[str, Any]) -> ModelInfo:
    values: dict[str, Any] = {kind: [ValueInfo(*value) for value in fields[kind]] for kind in ("inputs", "outputs")}
    return ModelInfo(**(fields | values))


def encode_source(op: str, source: Source) -> tuple[bytes, bool]:
    """The path or the content, and whether it is the path."""
    if isinstance(source, str | os.PathLike):
        return os.fsencode(source), True
    content = source.read() if hasattr(source, "read") else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"{op}: needs a path, bytes or a binary file, not {type(source).__name__}")
    return bytes(content), False


def inspect(source: Source) -> ModelInfo:
    """Describes the model at a path, in bytes or in a binary file, even one that cannot run. It reads no weights."""
    return model_info(_C._onnx_inspect(*encode_source("onnx.inspect", source)))

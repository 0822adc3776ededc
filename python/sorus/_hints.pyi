"""Types for the generated stubs, under names that members such as `Tensor.int` and `Tensor.dtype` do not hide."""

from collections.abc import Sequence
from typing import TypeAlias, TypedDict

from sorus import _types
from sorus._tensor import Tensor

Bool: TypeAlias = bool
Int: TypeAlias = int
Float: TypeAlias = float
Ints: TypeAlias = int | Sequence[int]
Floats: TypeAlias = float | Sequence[float]
Operand: TypeAlias = Tensor | float
Tensors: TypeAlias = Sequence[Tensor]
DType: TypeAlias = _types.dtype
Device: TypeAlias = _types.device
MemoryFormat: TypeAlias = _types.memory_format
Size: TypeAlias = _types.Size

class Options(TypedDict, total=False):
    dtype: DType | None
    layout: _types.layout | None
    device: Device | str | None
    requires_grad: bool | None
    pin_memory: bool | None
    memory_format: MemoryFormat | None

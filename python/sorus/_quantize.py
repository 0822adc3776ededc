"""Weights in fewer bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from sorus import _C
from sorus._tensor import Tensor

if TYPE_CHECKING:
    from sorus.nn import Module

_M = TypeVar("_M", bound="Module")


@overload
def quantize(model: _M, /, bits: int = 8, *, skip: Iterable[str] = ()) -> _M: ...
@overload
def quantize(model: Tensor, /, bits: int = 8) -> Tensor: ...
def quantize(model: Any, /, bits: int = 8, *, skip: Iterable[str] = ()) -> Any:
    """Stores a model's weight matrices in 16, 8 or 4 bits, freezes them, and returns the model.

    It takes the parameters that are matrices of at least 64 by 64, unless `skip` has their name or that of a module
    above them, or they are float64 or masks. Activations keep their dtype. For one matrix it returns a quantized copy.
    """
    from sorus.nn import Module

    names = [skip] if isinstance(skip, str) else list(skip)
    if type(bits) is not int or not 0 <= bits <= 64:
        raise ValueError(f"quantize: bits must be 16, 8 or 4, not {bits!r}")
    if not all(isinstance(name, str) for name in names):
        raise TypeError("quantize: skip takes the dotted names of parameters or modules")
    if isinstance(model, Tensor):
        if names:
            raise ValueError("quantize: skip applies to a module, not to a tensor")
        return _C.quantize(model, bits)
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a sorus.nn.Module or a tensor, not {type(model).__name__}")
    exempt = [weight for module in model.modules() for weight in getattr(module, "_never_quantized", list)()]
    _C.quantize_parameters(list(model.named_parameters(remove_duplicate=False)), exempt, bits, names)
    return model

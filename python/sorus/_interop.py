"""How a tensor reaches NumPy, DLPack, pickle and `copy`."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus import _C, _ops, _types

if TYPE_CHECKING:
    from sorus._tensor import Tensor

_TYPESTRINGS = {
    _types.bool_: "|b1",
    _types.uint8: "|u1",
    _types.int8: "|i1",
    _types.int16: "<i2",
    _types.int32: "<i4",
    _types.int64: "<i8",
    _types.float16: "<f2",
    _types.float32: "<f4",
    _types.float64: "<f8",
}
DLPACK_CPU = (1, 0)
_PICKLE_VERSION = 1


class _ArrayBase:
    """The `base` of an array over a tensor's memory, which it keeps alive."""

    __slots__ = ("__array_interface__", "_tensor")

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tensor.shape,
            "strides": tuple(stride * tensor.itemsize for stride in tensor._strides),
            "typestr": _TYPESTRINGS[tensor.dtype],
            "data": _C.share_memory("numpy", tensor),
        }


def to_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    if tensor.requires_grad and _C.is_grad_enabled():
        raise RuntimeError("numpy: can't call numpy() on a tensor that requires grad; use tensor.detach().numpy()")
    if tensor.is_meta:
        raise TypeError("numpy: a meta tensor has no data")
    if tensor.dtype not in _TYPESTRINGS:
        raise TypeError(f"numpy: NumPy has no {tensor.dtype}; convert the tensor with float() first")
    if tensor.numel() == 0:
        return np.empty(tensor.shape, _TYPESTRINGS[tensor.dtype])
    return np.asarray(_ArrayBase(tensor.detach()))


def to_dlpack(tensor: Tensor, *, versioned: bool = False) -> Any:
    if tensor.is_meta:
        raise BufferError("to_dlpack: a meta tensor has no data")
    return _C.to_capsule(tensor, versioned)


def _strides_of_a_copy(tensor: Tensor) -> tuple[int, ...]:
    return tuple(_ops.empty_like(tensor, device="meta")._strides)


def reduce(tensor: Tensor) -> tuple[Any, ...]:
    """Only the tensor's own elements are pickled, not the rest of its storage."""
    strides = _strides_of_a_copy(tensor)
    in_memory_order = sorted(range(tensor.ndim), key=lambda dim: -strides[dim])
    data = None if tensor.is_meta else _C.to_bytes(tensor.detach().permute(in_memory_order))
    details = (type(tensor), tensor.dtype, tuple(tensor.shape), strides, data, tensor.requires_grad)
    return unpickle, (_PICKLE_VERSION, *details), tensor.__dict__ or None


def unpickle(version: int, *details: Any) -> Tensor:
    """Pickles name this function, so it stays here."""
    if version != _PICKLE_VERSION:
        raise ValueError(f"unpickle: the tensor has format version {version}, from a newer Sorus")
    cls, dtype, shape, strides, data, requires_grad = details
    if data is None:
        values = _ops.empty_strided(shape, strides, dtype=dtype, device="meta")
    else:
        values = _C.from_bytes(data, dtype).as_strided(shape, strides)
    result: Tensor = _C.detach_as(cls, values)
    return result.requires_grad_(requires_grad)


def deepcopy(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that share a storage go on sharing one. A parameter's gradient is left behind, as in PyTorch."""
    if not tensor.is_leaf:
        raise RuntimeError("deepcopy: only leaf tensors support the deepcopy protocol; detach() the tensor first")
    address, whole = _C.whole_storage(tensor)
    key = ("sorus.storage", address)
    if key not in memo:
        with _C.long_lived():
            memo[key] = whole, whole.clone()  # the original is kept, so that its address is not reused
    storage = memo[key][1]
    if storage.dtype is not tensor.dtype:
        storage = storage.view(tensor.dtype)
    result: Tensor = _C.detach_as(
        type(tensor), storage.as_strided(tensor.shape, tensor._strides, tensor.storage_offset())
    )
    memo[id(tensor)] = result.requires_grad_(tensor.requires_grad)
    result.__dict__.update(copy.deepcopy(tensor.__dict__, memo))
    from sorus.nn import Parameter

    if tensor.grad is not None and not isinstance(tensor, Parameter):
        result.grad = copy.deepcopy(tensor.grad, memo)
    return result

"""Mixed precision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sorus import Tensor, _types
from sorus._grad_scaler import GradScaler
from sorus._modes import autocast, get_autocast_dtype, is_autocast_enabled
from sorus._tree import map_tensors

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _types.dtype | None = None
) -> Callable[..., Any]:
    """Decorates a `Function`'s `forward`, for `custom_bwd`.

    Under autocast, `cast_inputs` converts the floating-point arguments to that dtype and switches autocast off.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(tensor: Tensor) -> Tensor:
        is_eligible = tensor.is_floating_point() and tensor.dtype is not _types.float64
        return tensor.to(dtype=cast_inputs) if is_eligible else tensor

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        if is_on and cast_inputs is not None:
            args, kwargs = map_tensors(cast, (args, kwargs))
        ctx._autocast = get_autocast_dtype(device_type), is_on and cast_inputs is None
        with autocast(device_type, *ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Runs a `Function`'s `backward` under the autocast that its `forward` had inside `custom_fwd`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *grads)

    return backward

"""Ops whose gradient the user writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sorus import _C, _ops
from sorus._modes import no_grad
from sorus._tensor import Tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What one call of a `Function` passes from `forward` to `backward`. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] | None = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize_grads = True
        # For a trace: the attributes whose tensors follow the saved ones, and the first step's context where each step
        # has its own.
        self._attributes: tuple[str, ...] = ()
        self._first: FunctionCtx | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._saved = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._saved is None:
            raise RuntimeError("saved_tensors: they can be read only during backward")
        return self._saved

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the function's context has no attribute {name!r}")


class _Backward:
    """One call's gradient, in the form that the engine calls."""

    def __init__(self, function: type[Function], ctx: FunctionCtx, args: tuple[Any, ...], outputs: list[Any]) -> None:
        self.function, self.ctx = function, ctx
        self.takes_gradient = [isinstance(arg, Tensor) for arg in args]
        self.outputs = [None if x is None else (x.shape, x.dtype, x.device) for x in outputs]

    def __call__(self, grads: list[Tensor | None], saved: list[Tensor | None]) -> tuple[Any, ...]:
        for index, output in enumerate(self.outputs if self.ctx._materialize_grads else ()):
            if grads[index] is None and output is not None:
                grads[index] = _ops.zeros(output[0], dtype=output[1], device=output[2])
        if _C.is_compiling() and not self.function._is_internal:
            from sorus._compiler import host

            name, follows_host = f"{self.function.__name__}.backward", self.ctx._first is not None
            result = host.call(self._run, grads, saved, name=name, scratch=(self.ctx,), has_effects=follows_host)
        else:
            result = self._run(grads, saved)
        results = tuple(result) if isinstance(result, (tuple, list)) else (result,)
        name, count = self.function.__name__, len(self.takes_gradient)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(
                f"{name}.backward returned an incorrect number of gradients: expected {count}, got {len(results)}"
            )
        for index, is_tensor in enumerate(self.takes_gradient):
            if not is_tensor and results[index] is not None:
                raise RuntimeError(
                    f"{name}.backward returned a gradient at position {index}, whose input is not a tensor"
                )
        return results

    def _run(self, grads: list[Tensor | None], saved: list[Tensor | None]) -> Any:
        ctx = self.ctx
        if ctx._first is not None:
            return self.function.backward(_C.call_state().get(ctx, ctx._first), *grads)
        count = len(saved) - len(ctx._attributes)
        ctx._saved = tuple(saved[:count])
        vars(ctx).update(zip(ctx._attributes, saved[count:], strict=True))
        try:
            return self.function.backward(ctx, *grads)
        finally:
            ctx._saved = None
            for name in ctx._attributes:
                vars(ctx).pop(name, None)


class Function:
    """Subclass this with static methods `forward` and `backward`, and call it through `apply`.

    `forward(ctx, *args)` takes the context first, unless `setup_context(ctx, inputs, output)` is defined too.
    """

    _is_internal = False  # the package's own, which a trace goes straight through

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("setup_context is not defined")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            args = cls._positional(args, kwargs, takes_context)
        recording = _C.is_grad_enabled()
        ctx = FunctionCtx(tuple(recording and isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        needs_grad = any(ctx.needs_input_grad)
        with no_grad():
            forward = cls.forward if takes_context else cls._forward_then_setup
            if _C.is_compiling() and not cls._is_internal:
                from sorus._compiler import host

                result = host.custom_forward(f"{cls.__name__}.forward", forward, ctx, args)
            else:
                result = forward(ctx, *args)
        if not needs_grad:
            return result

        parts = result if isinstance(result, tuple) else (result,)
        inputs, outputs = ([x if isinstance(x, Tensor) else None for x in values] for values in (args, parts))
        backward = _Backward(cls, ctx, args, outputs)
        # The tape holds these from now on; in the context they would form a cycle.
        saved, dirty, constant = ctx.saved_tensors, ctx._dirty, ctx._constant
        ctx._saved, ctx._dirty, ctx._constant = None, (), ()
        recorded = _C.record_custom(f"{cls.__name__}Backward", inputs, outputs, saved, dirty, constant, backward)
        merged = tuple(part if tensor is None else tensor for part, tensor in zip(parts, recorded, strict=True))
        return merged if isinstance(result, tuple) else merged[0]

    @classmethod
    def _forward_then_setup(cls, ctx: FunctionCtx, *args: Any) -> Any:
        result = cls.forward(*args)
        cls.setup_context(ctx, args, result)
        return result

    @classmethod
    def _positional(cls, args: tuple[Any, ...], kwargs: dict[str, Any], takes_context: bool) -> tuple[Any, ...]:
        import inspect

        context = (None,) if takes_context else ()
        bound = inspect.signature(cls.forward).bind(*context, *args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(f"{cls.__name__}.apply: forward cannot have keyword-only parameters")
        return bound.args[len(context) :]


class _NoSecondGradient(Function):
    """Passes gradients through, tied to what they were computed from, and raises if they are differentiated."""

    _is_internal = True

    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor | None) -> Any:
        return tuple(None if x is None else x.clone() for x in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that cannot be differentiated in turn."""

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grad_outputs: Any) -> Any:
        with no_grad():
            result = backward(ctx, *grad_outputs)
        if not _C.is_grad_enabled():
            return result
        results = result if isinstance(result, tuple) else (result,)
        return _NoSecondGradient.apply(len(results), *results, *grad_outputs, *ctx.saved_tensors)

    return wrapper

"""Ops of your own. A compiled function takes their shapes from a rule, and calls their kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from sorus import _C, _ops
from sorus._compiler.structure import Structure
from sorus._modes import no_grad
from sorus._tensor import Tensor
from sorus._tree import map_tensors, tensors_in
from sorus.autograd.function import Function

__all__ = ["CustomOpDef", "custom_op", "register_autograd", "register_fake"]

_registry: dict[str, CustomOpDef] = {}


class CustomOpDef:
    """What `custom_op` makes of a function."""

    def __init__(self, name: str, kernel: Callable[..., Any], mutates_args: Iterable[str] | str) -> None:
        functools.update_wrapper(self, kernel, updated=())
        self._name, self._kernel, self._signature = name, kernel, inspect.signature(kernel)
        self._mutated = tuple(self._signature.parameters if mutates_args == "unknown" else mutates_args)
        if unknown := set(self._mutated) - set(self._signature.parameters):
            raise ValueError(f"custom_op: mutates_args names {sorted(unknown)}, which {name} does not take")
        self._fake: Callable[..., Any] | None = None
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None

    def register_fake(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn` takes the op's arguments with meta tensors, and returns tensors with the results' shapes and dtypes."""
        self._fake = fn
        return fn

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """`setup_context(ctx, inputs, output)` saves what `backward(ctx, *grads)` needs for the inputs' gradients."""
        if self._mutated:
            raise RuntimeError(f"{self._name}: an op that mutates its arguments cannot have a gradient")
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        mutated = tensors_in([bound.arguments[name] for name in self._mutated])
        needs_grad = [x.requires_grad and _C.is_grad_enabled() for x in tensors_in((bound.args, bound.kwargs))]
        if not any(needs_grad):
            with no_grad():
                return self._forward(bound.args, bound.kwargs, mutated)
        if mutated:
            raise RuntimeError(
                f"{self._name}: an op that mutates its arguments cannot take a tensor that requires grad"
            )
        if sum(needs_grad) != sum(isinstance(x, Tensor) and x.requires_grad for x in bound.args):
            raise NotImplementedError(
                f"{self._name}: only a positional tensor can have a gradient, not one in a list or by keyword"
            )
        return _Differentiable.apply(self, bound.kwargs, *bound.args)

    def _forward(self, args: tuple[Any, ...], kwargs: dict[str, Any], mutated: list[Tensor]) -> Any:
        inputs: list[Tensor] = []
        arguments = Structure((args, kwargs), inputs)
        is_meta = any(x.is_meta for x in inputs)
        if not is_meta and not _C.is_compiling():
            return self._call_kernel(
                arguments, [x.clone() if x.is_quantized and not any(x is y for y in mutated) else x for x in inputs]
            )
        models: list[Tensor] = []
        results = Structure(
            self._infer(*map_tensors(lambda x: _ops.empty_like(x, device="meta"), (args, kwargs))), models
        )
        if is_meta:
            return results.fill(models)

        def launch(tensors: list[Tensor]) -> list[Tensor]:
            from sorus._compiler.guards import current

            collector = current()
            with collector.paused() if collector else contextlib.nullcontext():
                return tensors_in(self._call_kernel(arguments, tensors))

        written = [index for index, x in enumerate(inputs) if any(x is other for other in mutated)]
        return results.fill(_C.call_on_host(self._name, launch, inputs, models, written))

    def _call_kernel(self, arguments: Structure, tensors: list[Tensor]) -> Any:
        args, kwargs = arguments.fill(tensors)
        result = self._kernel(*args, **kwargs)
        if any(x is given for x in tensors_in(result) for given in tensors):
            raise RuntimeError(f"{self._name}: a result must not be one of the inputs; return a clone()")
        return result

    def _infer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._fake is not None:
            return self._fake(*args, **kwargs)
        if self._mutated and self._signature.return_annotation in (None, "None"):
            return None
        raise RuntimeError(f"{self._name}: compiling needs the op's shape rule; give it one with register_fake")

    def __repr__(self) -> str:
        return f"<custom op {self._name}>"


class _Differentiable(Function):
    @staticmethod
    def forward(ctx: Any, op: CustomOpDef, kwargs: dict[str, Any], *args: Any) -> Any:
        output = op._forward(args, kwargs, [])
        ctx._op, ctx.needs_input_grad = op, ctx.needs_input_grad[2:]
        if op._setup_context is not None:
            op._setup_context(ctx, args, *([kwargs] if kwargs else []), output)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if ctx._op._backward is None:
            raise RuntimeError(f"{ctx._op._name}: the op has no gradient; give it one with register_autograd")
        result = ctx._op._backward(ctx, *grads)
        return None, None, *(result if isinstance(result, tuple) else (result,))


def custom_op(
    name: str, fn: Callable[..., Any] | None = None, /, *, mutates_args: Iterable[str] | str,
    device_types: str | Iterable[str] | None = None,
) -> Any:  # fmt: skip
    """Makes `fn` the op `sorus.ops.<namespace>.<op>`, for the name "<namespace>::<op>". Also a decorator.

    `fn` may read values and call any library, but must have no effect beyond its results and `mutates_args`.
    """
    if not re.fullmatch(r"\w+::\w+", name):
        raise ValueError(f"custom_op: expected a name such as 'mylib::swish', got {name!r}")
    if device_types is not None and "cpu" not in ([device_types] if isinstance(device_types, str) else device_types):
        raise NotImplementedError(f"custom_op: device_types={device_types!r} leaves out the CPU, the only device")

    def define(kernel: Callable[..., Any]) -> CustomOpDef:
        op = _registry[name] = CustomOpDef(name, kernel, mutates_args)
        return op

    return define if fn is None else define(fn)


def _find(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, str) and op not in _registry:
        raise RuntimeError(f"no Python op is registered as {op!r}")
    return _registry[op] if isinstance(op, str) else op


def register_fake(op: str | CustomOpDef, func: Callable[..., Any] | None = None, /) -> Any:
    return _find(op).register_fake if func is None else _find(op).register_fake(func)


def register_autograd(
    op: str | CustomOpDef, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
) -> None:
    _find(op).register_autograd(backward, setup_context=setup_context)

"""Calling a module that has forward or backward hooks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sorus
from sorus import Tensor

if TYPE_CHECKING:
    from sorus.nn.modules.module import Module

Values = tuple[Any, ...]


def _call(hook: Callable[..., Any], replaced: int, *args: Any) -> Any:
    """`replaced` is the position of the argument that the result stands for."""
    if not sorus._C.is_compiling():
        return hook(*args)
    from sorus._compiler import host

    def call(*args: Any) -> Any:
        """Returning what it was given is the same as returning None."""
        result = hook(*args)
        return None if result is args[replaced] else result

    return host.call(call, *args, name=host.name_of(hook))


class ForwardHook:
    """A user's hook, with the options that it was registered with."""

    def __init__(self, function: Callable[..., Any], with_kwargs: bool, always_call: bool = False) -> None:
        self.function, self.with_kwargs, self.always_call = function, with_kwargs, always_call

    def before(self, module: Module, args: Values, kwargs: dict[str, Any]) -> tuple[Values, dict[str, Any]]:
        result = _call(self.function, 1, module, *((args, kwargs) if self.with_kwargs else (args,)))
        if result is None:
            return args, kwargs
        if not self.with_kwargs:
            return result if isinstance(result, tuple) else (result,), kwargs
        if not isinstance(result, tuple) or len(result) != 2:
            raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), not {result!r}")
        return result

    def after(self, module: Module, args: Values, kwargs: dict[str, Any], output: Any) -> Any:
        given = (args, kwargs) if self.with_kwargs else (args,)
        result = _call(self.function, -1, module, *given, output)
        return output if result is None else result


class _Tap(sorus.autograd.Function):
    """Returns its tensors unchanged, and passes their gradients through a callback."""

    _is_internal = True

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Values], Values], *tensors: Tensor) -> Values:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Values:
        return None, *ctx.callback(grads)


def _tap(values: Values, callback: Callable[[Values], Values]) -> Values | None:
    """`values` again, with one callback for all their gradients; None if there will be no gradient."""
    count = len(values)
    places = [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return None

    def spread(parts: Values, over: Sequence[Any]) -> Values:
        by_place = dict(zip(places, parts, strict=True))
        return tuple(by_place.get(i, other) for i, other in enumerate(over))

    def on_gradients(grads: Values) -> Values:
        result = callback(spread(grads, [None] * count))
        return tuple(result[i] for i in places)

    return spread(_Tap.apply(on_gradients, *(values[i] for i in places)), values)


class _BackwardHooks:
    """Runs a module's backward hooks for one call of it."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.pre_hooks = list(module._backward_pre_hooks.values())
        self.hooks = list(module._backward_hooks.values())
        self.grad_output: Values | None = None

    def watch_inputs(self, args: Values) -> Values:
        tapped = _tap(args, self._on_input_gradients)
        self.input_count, self.inputs_have_gradients = len(args), tapped is not None
        return tapped or args

    def watch_output(self, output: Any) -> Any:
        if not isinstance(output, (Tensor, tuple)):
            raise NotImplementedError(
                f"backward hooks need a module that returns a tensor or a tuple, not a {type(output).__name__}"
            )
        tapped = _tap(output if isinstance(output, tuple) else (output,), self._on_output_gradients)
        if tapped is None:
            return output
        if isinstance(output, Tensor):
            return tapped[0]
        return type(output)(*tapped) if hasattr(output, "_fields") else tapped

    def _run(self, hooks: list[Callable[..., Any]], grads: Values, *more: Values) -> Values:
        for hook in hooks:
            result = _call(hook, 1, self.module, grads, *more)
            if result is not None:
                if len(result) != len(grads):
                    raise RuntimeError(f"a backward hook returned {len(result)} gradients, not {len(grads)}")
                grads = tuple(result)
        return grads

    def _on_output_gradients(self, grads: Values) -> Values:
        self.grad_output = grads = self._run(self.pre_hooks, grads)
        if not self.inputs_have_gradients:
            replaced = self._on_input_gradients((None,) * self.input_count)
            if any(grad is not None for grad in replaced):
                raise RuntimeError("a backward hook returned a gradient, but no input of the module requires one")
        return grads

    def _on_input_gradients(self, grads: Values) -> Values:
        grad_output, self.grad_output = self.grad_output, None
        # A second-order gradient can reach the inputs without passing the outputs.
        return grads if grad_output is None else self._run(self.hooks, grads, grad_output)


def call_with_hooks(module: Module, args: Values, kwargs: dict[str, Any]) -> Any:
    output = backward = None
    called = set()
    try:
        for hook in list(module._forward_pre_hooks.values()):
            args, kwargs = hook.before(module, args, kwargs)
        if (module._backward_hooks or module._backward_pre_hooks) and sorus.is_grad_enabled():
            backward = _BackwardHooks(module)
            args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        for hook in list(module._forward_hooks.values()):
            called.add(hook)
            output = hook.after(module, args, kwargs, output)
    except Exception:
        for hook in list(module._forward_hooks.values()):
            if hook.always_call and hook not in called:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    hook.after(module, args, kwargs, output)
        raise
    return output if backward is None else backward.watch_output(output)

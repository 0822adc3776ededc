"""The user's hooks and custom functions in a trace.

Such code is traced through like any other. If it turns out to read values or to have side effects, the plan calls it
in every step instead, with copies of its tensors.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sorus import _C
from sorus._compiler import tracing
from sorus._compiler.structure import Structure
from sorus._tensor import Tensor

if TYPE_CHECKING:
    from sorus.autograd.function import FunctionCtx


def name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def _trace(
    name: str, first: Callable[..., Any], again: Callable[..., Any], args: tuple[Any, ...],
    scratch: Sequence[Any] = (), has_effects: bool = False,
) -> tuple[Any, dict[int, Tensor] | None]:  # fmt: skip
    """Returns `first(*args)`. If later steps will call `again`, also the tensors that replace its own, by their ids."""
    if _C.is_exporting():
        return first(*args), None
    record = tracing.current()
    inputs: list[Tensor] = []
    results: list[Tensor] = []
    with record.collector.paused() if record else contextlib.nullcontext():
        arguments = Structure(args, inputs)
        _C.begin_region(inputs)
        try:
            with record.collector.region(first, scratch) if record else contextlib.nullcontext() as region:
                result = first(*args)
            structure = Structure(result, results)
        except BaseException:
            _C.cancel_region()
            raise

        def replay(tensors: list[Tensor]) -> list[Tensor]:
            found: list[Tensor] = []
            if not Structure(again(*arguments.fill(tensors)), found).matches(structure):
                raise RuntimeError(f"{name}: apart from its tensors, its result must be the same as when it was traced")
            return found

        has_effects = has_effects or region is None or region.has_effects
        replacements = _C.end_region(name, results, has_effects, replay, record is not None)
        if replacements is None:
            return result, None
        if record is not None and region is not None:
            region.discard()
            record.kept.append(replay)
            record.given_to_host.update(map(id, inputs))
        return structure.fill(replacements), dict(zip(map(id, results), replacements))


def call(
    function: Callable[..., Any], *args: Any, name: str = "", scratch: Sequence[Any] = (), has_effects: bool = False
) -> Any:
    return _trace(name or name_of(function), function, function, args, scratch, has_effects)[0]


def gradient_hook(hook: Callable[[Tensor], Tensor | None], grad: Tensor) -> Any:
    def first(grad: Tensor) -> Tensor:
        replacement = hook(grad)
        return grad if replacement is None else replacement

    def again(grad: Tensor) -> Tensor:
        """Whether it replaces the gradient, or writes to it, may differ from step to step."""
        return first(grad.clone())

    return _trace(name_of(hook), first, again, (grad,))[0]


def accumulated_hook(hook: Callable[[Tensor], None], leaf: Tensor) -> None:
    def first(grad: Tensor) -> None:
        hook(leaf)

    def again(grad: Tensor) -> None:
        previous, leaf.grad = leaf.grad, grad
        try:
            hook(leaf)
        finally:
            leaf.grad = previous

    _trace(name_of(hook), first, again, (leaf.grad,))


def custom_forward(name: str, forward: Callable[..., Any], ctx: FunctionCtx, args: tuple[Any, ...]) -> Any:
    """Returns `forward(ctx, *args)`, and leaves every tensor that backward will need in `ctx`'s saved ones."""
    kind, needs = type(ctx), ctx.needs_input_grad

    def first(*args: Any) -> Any:
        return forward(ctx, *args)

    def again(*args: Any) -> Any:
        fresh = _C.call_state()[ctx] = kind(needs)
        return forward(fresh, *args)

    result, replaced = _trace(name, first, again, args, scratch=(ctx,))
    if replaced is None:
        ctx._attributes = tuple(name for name, value in vars(ctx).items() if isinstance(value, Tensor))
        ctx._saved = (*ctx.saved_tensors, *(vars(ctx).pop(name) for name in ctx._attributes))
        return result
    # Each step has a context of its own. This one keeps the saved inputs only so that writes to them are noticed.
    ctx._first = copy.copy(ctx)
    ctx._first._saved = tuple(None if x is None else x.detach() for x in ctx.saved_tensors)
    ctx._first._dirty = ctx._first._constant = ()
    ctx._saved = tuple(x for x in ctx.saved_tensors if any(x is arg for arg in args))
    ctx._constant = tuple(replaced.get(id(x), x) for x in ctx._constant)
    originals = {id(replaced[id(x)]): x for x in ctx._dirty if id(x) in replaced}
    if isinstance(result, tuple):
        return tuple(originals.get(id(part), part) for part in result)
    return originals.get(id(result), result)

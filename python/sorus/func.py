"""Gradients as functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sorus import _C, _ops, autograd
from sorus._modes import inference_mode
from sorus._tensor import Tensor
from sorus._tree import map_tensors, tensors_in

if TYPE_CHECKING:
    from sorus.nn import Module

__all__ = ["functional_call", "grad", "grad_and_value"]


def _positions(argnums: int | tuple[int, ...], count: int) -> list[int]:
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    if not given or not all(isinstance(index, int) and -count <= index < count for index in given):
        raise RuntimeError(f"grad: argnums={argnums} does not select among the {count} positional arguments")
    positions = [index % count for index in given]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"grad: argnums={argnums} names an argument twice")
    return positions


def _split_result(result: Any, has_aux: bool) -> tuple[Tensor, Any]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("grad: with has_aux=True the function must return a tuple (output, aux)")
    value, aux = result if has_aux else (result, None)
    if not isinstance(value, Tensor) or value.ndim != 0:
        found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise RuntimeError(f"grad: the function must return a scalar tensor, got {found}")
    return value, aux


def grad_and_value(
    func: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `(gradients, value)`, or `(gradients, (value, aux))`.

    The arguments that `argnums` selects may be nested tuples, lists and dicts of tensors.
    """

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        outer_records = _C.is_grad_enabled()

        def own_copy(tensor: Tensor) -> Tensor:
            return (
                tensor.view_as(tensor) if outer_records and tensor.requires_grad else tensor.detach().requires_grad_()
            )

        arguments = list(args)
        positions = _positions(argnums, len(args))
        for position in positions:
            arguments[position] = map_tensors(own_copy, args[position])
            if not tensors_in(args[position]):
                raise ValueError(f"grad: argument {position} must hold tensors, got {type(args[position]).__name__}")
        selected = tuple(arguments[position] for position in positions)
        sources = tensors_in(selected)
        with inference_mode(False):  # which also switches grad mode on
            value, aux = _split_result(func(*arguments, **kwargs), has_aux)

        # The results stay on the tape only if something outside this call could differentiate them.
        own_leaves = [source for source in sources if source.is_leaf]
        is_nested = outer_records and _C.reaches_other_leaves([value, *tensors_in(aux)], own_leaves)
        if value.requires_grad:
            grads = iter(autograd.grad(value, sources, create_graph=is_nested, materialize_grads=True))
        else:
            grads = (_ops.zeros_like(source) for source in sources)
        gradients = map_tensors(lambda _: next(grads), selected if isinstance(argnums, tuple) else selected[0])
        results = (value, aux) if has_aux else value
        return gradients, results if is_nested else map_tensors(lambda tensor: tensor.detach(), results)

    return wrapper


def grad(func: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the gradients of `func`, or `(gradients, aux)`."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        gradients, results = both(*args, **kwargs)
        return (gradients, results[1]) if has_aux else gradients

    return wrapper


def _announce_swaps(module: Module) -> None:
    from sorus._compiler.guards import current

    if collector := current():
        for owner in module.modules():
            for table in (owner._parameters, owner._buffers):
                for key in table:
                    collector.expect_swap(owner, table, key)
                    collector.expect_swap(owner, vars(owner), key)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the given tensors in place of its parameters and buffers of those names."""
    dicts = (
        [parameter_and_buffer_dicts] if isinstance(parameter_and_buffer_dicts, Mapping) else parameter_and_buffer_dicts
    )
    given = {name: tensor for mapping in dicts for name, tensor in mapping.items()}
    slots: list[tuple[str, Any, str, Tensor]] = [
        (f"{prefix}.{key}" if prefix else key, table, key, tensor)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for key, tensor in table.items()
        if tensor is not None
    ]
    if tie_weights:
        replacements = {id(tensor): given[name] for name, _, _, tensor in slots if name in given}
        given = {name: replacements[id(tensor)] for name, _, _, tensor in slots if id(tensor) in replacements} | given
    if strict and (unmatched := given.keys() ^ {slot[0] for slot in slots}):
        raise RuntimeError(f"functional_call: missing or unexpected keys: {sorted(unmatched)}")
    if _C.is_compiling():
        _announce_swaps(module)
    try:
        for name, table, key, tensor in slots:
            table[key] = given.get(name, tensor)
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for _, table, key, tensor in slots:
            table[key] = tensor

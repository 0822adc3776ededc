"""The table from ATen's ops to Sorus's. `tensor_rules` and `layer_rules` fill it.

A rule is a function on Sorus's tensors. It takes the op's positional arguments, with their defaults filled in, and
those of its keywords that it names. It may also name these keywords:

- `dtype`, `dtypes`: what PyTorch gives the first result, and each result;
- `wanted`: which results are used. The others may be None;
- `order`: the dimensions of the result from the outermost in memory, or None if it does not fill its storage;
- `device`, `generator`: for new tensors and random numbers.

It writes to an argument, or returns an alias, only if the op does. Strides need not be PyTorch's. If it raises on
meta tensors, or gives another shape or dtype than PyTorch, the op is not supported with those arguments.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import sorus
from sorus import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    #: None for an op of Sorus's that takes the arguments just as they are.
    keywords: frozenset[str] | None


#: By `name.overload`, or by `name` for all overloads. Ops outside ATen have their namespace: `prims::iota`.
_RULES: dict[str, Rule] = {}


def direct(names: str, source: Any = sorus, prefix: str = "") -> None:
    """These ops are the functions of `source` with their names, less the prefix."""
    for name in names.split():
        _RULES[prefix + name] = Rule(getattr(source, name.partition(".")[0]), None)


def rule(names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)
        _RULES.update(dict.fromkeys(names.split(), Rule(function, keywords)))
        return function

    return register


def rules(table: dict[str, Callable[..., Any]]) -> None:
    for names, function in table.items():
        rule(names)(function)


def find(op: Any) -> Rule | None:
    name = op._schema.name.removeprefix("aten::")
    return _RULES.get(f"{name}.{op._overloadname}") or (None if op._schema.is_mutable else _RULES.get(name))


def gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor, wanted: Sequence[bool] = (True,)
) -> list[Any]:
    """A backward op as the gradient of Sorus's forward op, which a plan drops unless the gradient reads its result."""
    leaves = [x.detach().requires_grad_(is_wanted) for x, is_wanted in zip(inputs, wanted)]
    if not any(wanted):
        return [None] * len(leaves)
    with sorus.enable_grad():
        result = function(*leaves)
    found = iter(sorus.autograd.grad(result, [x for x in leaves if x.requires_grad], grad, materialize_grads=True))
    return [next(found) if x.requires_grad else None for x in leaves]


def linear_gradient(function: Callable[[Tensor], Tensor], shape: Sequence[int], grad: Tensor) -> Tensor:
    """The same for a linear function, whose gradient needs only the shape of its input."""
    result: Tensor = gradients(function, [grad.new_zeros(()).expand(shape)], grad)[0]
    return result

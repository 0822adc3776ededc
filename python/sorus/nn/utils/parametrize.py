"""A module's tensor as a function of other tensors, computed whenever it is read."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import sorus
from sorus import Tensor
from sorus.nn.modules.container import ModuleDict, ModuleList
from sorus.nn.modules.module import Module
from sorus.nn.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "type_before_parametrizations",
]  # fmt: skip

M = TypeVar("M", bound=Module)


class _Cache(threading.local):
    values: dict[ParametrizationList, Tensor] | None = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside this, each parametrized tensor is computed once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _store(module: Module, name: str, value: Tensor, like: Tensor) -> None:
    """Registers `value` as a parameter if `like` is one, and otherwise as a buffer."""
    if isinstance(like, Parameter):
        module.register_parameter(name, value if value is like else Parameter(value, like.requires_grad))  # type: ignore[arg-type]
    else:
        module.register_buffer(name, value)


def _check_alike(what: str, got: object, expected: Tensor) -> None:
    if not isinstance(got, Tensor) or (got.dtype, got.shape) != (expected.dtype, expected.shape):
        found = f"{got.dtype} of shape {list(got.shape)}" if isinstance(got, Tensor) else type(got).__name__
        raise ValueError(
            f"parametrize: {what} must give {expected.dtype} of shape {list(expected.shape)}, but gives {found}"
        )


class ParametrizationList(ModuleList):
    """The functions, applied in order to `original`, or to `original0`, `original1` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: got no modules")
        super().__init__(modules)
        self.unsafe = unsafe
        given = original.detach()
        with sorus.no_grad():
            sources: Any = given
            for module in reversed(modules):
                with contextlib.suppress(NotImplementedError):
                    sources = module.right_inverse(sources) if hasattr(module, "right_inverse") else sources
        self.is_tensor = isinstance(sources, Tensor)
        parts = [sources] if self.is_tensor else sources
        if not isinstance(parts, Sequence) or not all(isinstance(part, Tensor) for part in parts):
            raise ValueError("parametrize: right_inverse must give a tensor or a sequence of tensors")
        if self.is_tensor and sources.dtype != given.dtype:
            raise ValueError(f"parametrize: right_inverse must keep the dtype {given.dtype}, not give {sources.dtype}")
        self.ntensors = len(parts)
        if not unsafe:
            _check_alike("a parametrization that is not unsafe", self._applied(parts), given)
        if self.is_tensor:  # the same object stays, so that an optimizer that has it goes on working
            original.data = sources
        for name, part in zip(self._names(), [original] if self.is_tensor else parts, strict=True):
            _store(self, name, part, original)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    def _applied(self, parts: Sequence[Tensor]) -> Tensor:
        for module in self:
            parts = [module(*parts)]
        return parts[0]

    def forward(self) -> Tensor:
        return self._applied([getattr(self, name) for name in self._names()])

    def right_inverse(self, value: Any) -> None:
        """Sets the originals so that the result is `value`."""
        with sorus.no_grad():
            for module in reversed(list(self)):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(
                        f"parametrize: cannot assign, since {type(module).__name__} has no right_inverse"
                    )
                value = module.right_inverse(value)
            parts, originals = [value] if self.is_tensor else value, [getattr(self, name) for name in self._names()]
            if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
                raise ValueError(f"parametrize: right_inverse must give {self.ntensors} tensors")
            for part, original in zip(parts, originals, strict=True):
                _check_alike("right_inverse", part, original)
            for part, original in zip([part.clone() for part in parts], originals, strict=True):
                original.copy_(part)


class _Parametrized:
    """An entry of a module's `_computed`."""

    def get(self, module: Module, name: str) -> Tensor:
        functions, values = module.parametrizations[name], _cache.values
        if values is None:
            return functions()
        if functions not in values:
            values[functions] = functions()
        return values[functions]

    def set(self, module: Module, name: str, value: Tensor) -> None:
        module.parametrizations[name].right_inverse(value)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    table = module._modules.get("parametrizations")
    return isinstance(table, ModuleDict) and (len(table) > 0 if tensor_name is None else tensor_name in table)


def type_before_parametrizations(module: Module) -> type:
    return type(module)


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Makes `module.tensor_name` read as `parametrization(original)`. Unless `unsafe`, shape and dtype must stay."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        functions = module.parametrizations[tensor_name]
        if not unsafe:
            current = functions()
            _check_alike("a parametrization that is not unsafe", parametrization(current), current)
        functions.append(parametrization)
        functions.unsafe |= unsafe
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(f"parametrize: {type(module).__name__} has no parameter or buffer named {tensor_name!r}")
    functions = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    module._compute(tensor_name, _Parametrized())
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Makes the tensor a plain one again, with its present value or with that of the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"parametrize: {tensor_name!r} of {type(module).__name__} is not parametrized")
    functions = module.parametrizations[tensor_name]
    if functions.is_tensor:
        value = like = functions.original
        if leave_parametrized:
            value.data = functions().detach()
    elif leave_parametrized:
        value, like = functions().detach(), functions.original0
    else:
        raise ValueError(
            f"parametrize: {tensor_name!r} is made of several tensors, so it needs leave_parametrized=True"
        )
    module._compute(tensor_name, None)
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
    _store(module, tensor_name, value, like)
    return module

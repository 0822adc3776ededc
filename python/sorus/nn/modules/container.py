"""Lists and dicts of modules and of parameters."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from sorus import Tensor
from sorus.nn.modules.module import Module
from sorus.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

L = TypeVar("L", bound="_ModuleSequence")


def _position(container: Any, index: Any) -> int:
    position, size = operator.index(index), len(container)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of range for a {type(container).__name__} of {size}")
    return position % size


def _pairs(entries: Any) -> Iterable[tuple[str, Any]]:
    return entries.items() if hasattr(entries, "items") else entries


def _describe(name: str, value: Any) -> str:
    if value is None:
        return f"({name}): None"
    return f"({name}): Parameter containing: [{value.dtype} of size {'x'.join(map(str, value.shape))}]"


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


class _ModuleSequence(Module):
    """Children by position. Inserting and deleting renames them "0", "1", and so on."""

    def _key(self, index: int) -> str:
        return list(self._modules)[_position(self, index)]

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(position): module for position, module in enumerate(modules)}

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._key(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iadd__(self: L, modules: Iterable[Module]) -> L:
        return self.extend(modules)

    def append(self: L, module: Module) -> L:
        free = next(position for position in itertools.count(len(self)) if str(position) not in self._modules)
        self.add_module(str(free), module)
        return self

    def extend(self: L, modules: Iterable[Module]) -> L:
        for module in list(modules):
            self.append(module)
        return self

    def insert(self: L, index: int, module: Module) -> L:
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__}.insert: expected a Module, not a {type(module).__name__}")
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        result = self[key]
        del self[key]
        return result

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._from_items(list(self._modules.items())[index])
        return self._modules[self._key(index)]


class Sequential(_ModuleSequence):
    """Feeds each module's output to the next. It takes the modules, or one dict that names them."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def _from_items(self, items: list[tuple[str, Module]]) -> Sequential:
        return type(self)(OrderedDict(items))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to a Sequential, not a {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) <= 0:
            raise ValueError(f"a Sequential can only be repeated a positive number of times, not {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _from_items(self, items: list[tuple[str, Module]]) -> ModuleList:
        return type(self)([module for _, module in items])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines, first = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({first}): {text}" if count == 1 else f"({first}-{first + count - 1}): {count} x {text}")
            first += count
        return lines


class _Dict(Module):
    """One of a module's own tables, seen as a dict."""

    _kind: ClassVar[str]

    @property
    def _entries(self) -> dict[str, Any]:
        return self._registry(self._kind)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def keys(self) -> Any:
        return self._entries.keys()

    def values(self) -> Any:
        return self._entries.values()

    def items(self) -> Any:
        return self._entries.items()

    def clear(self) -> None:
        self._entries.clear()

    def pop(self, key: str) -> Any:
        return self._entries.pop(key)


class ModuleDict(_Dict):
    _kind = "_modules"

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for key, module in _pairs(modules):
            self[key] = module


class ParameterDict(_Dict):
    """Plain tensors become parameters."""

    _kind = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def __setitem__(self, key: str, value: Tensor | None) -> None:
        self.register_parameter(key, _as_parameter(value))

    def update(self, parameters: Any) -> None:
        # The order decides which saved optimizer state belongs to which parameter, and PyTorch sorts a plain dict.
        for key, value in sorted(parameters.items()) if type(parameters) is dict else _pairs(parameters):
            self[key] = value

    def get(self, key: str, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def setdefault(self, key: str, default: Tensor | None = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def copy(self) -> ParameterDict:
        return ParameterDict(self)

    def _child_lines(self) -> list[str]:
        return [_describe(*item) for item in self.items()]


class ParameterList(Module):
    """Plain tensors become parameters."""

    def __init__(self, values: Iterable[Tensor | None] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return self._parameters[str(_position(self, index))]

    def __setitem__(self, index: int, value: Tensor | None) -> None:
        self.register_parameter(str(_position(self, index)), _as_parameter(value))

    def __iadd__(self, values: Iterable[Tensor | None]) -> ParameterList:
        return self.extend(values)

    def append(self, value: Tensor | None) -> ParameterList:
        self.register_parameter(str(len(self)), _as_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor | None]) -> ParameterList:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList.extend: expected an iterable of tensors, not one tensor")
        for value in list(values):
            self.append(value)
        return self

    def _child_lines(self) -> list[str]:
        return [_describe(*item) for item in self._parameters.items()]

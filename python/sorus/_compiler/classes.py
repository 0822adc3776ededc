"""What the walk needs to know about a class, worked out once for each call."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType
from typing import Any

from sorus import _C
from sorus._compiler import optimizers
from sorus._compiler.origins import COMPILER, USER, module_of_class, origin_of_module
from sorus._compiler.places import ABSENT, CONTAINERS, bases_of, look_up, namespace_of_class

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_flags_of = type.__dict__["__flags__"].__get__


def _is_special(name: object) -> bool:
    return type(name) is str and name.startswith("__") and name.endswith("__")


def _is_written_in_c(cls: type) -> bool:
    return bool(_flags_of(cls) & _IMMUTABLE) or type(namespace_of_class(cls).get("__new__")) is BuiltinFunctionType


class Class:
    def __init__(self, cls: type) -> None:
        self.cls = cls
        self._mutable_bases = [base for base in bases_of(cls) if not _flags_of(base) & _IMMUTABLE]
        self._user_bases = [base for base in bases_of(cls) if origin_of_module(module_of_class(base)) is USER]
        self.is_mutable = not _flags_of(cls) & _IMMUTABLE
        self.is_class = issubclass(cls, type)
        self.is_tensor = issubclass(cls, _C.TensorBase)
        self.is_container = issubclass(cls, CONTAINERS)
        self.is_array = issubclass(cls, getattr(sys.modules.get("numpy"), "ndarray", ()))
        self.is_optimizer = optimizers.is_built_in(cls)
        self.is_descriptor = look_up(cls, "__get__") is not ABSENT
        self.is_data_descriptor = self.is_descriptor and look_up(cls, "__set__") is not ABSENT
        self.has_plain_items = issubclass(cls, dict) and look_up(cls, "__getitem__") is dict.__getitem__
        self.built_in_bases = [base for base in bases_of(cls)[:-1] if _flags_of(base) & _IMMUTABLE]
        module = module_of_class(cls)
        self.is_opaque = module in ("logging", "typing")  # what a logger holds has no bearing on a result
        self.is_compiled_function = module == f"{COMPILER}.function"
        self.is_compiled_module = module == f"{COMPILER}.module"
        # Nobody replaces the methods of these, and there are many of them.
        self.is_sealed = self.is_tensor or (self.is_container and not self._user_bases)
        # An extension's class, whose instances hold what cannot be looked at.
        self.is_foreign = any(map(_is_written_in_c, self._user_bases))
        # Library code names the attributes only of such objects, unless it is given the object as an argument.
        self.derives_from_library = not self.is_sealed and any(b not in self._user_bases for b in self._mutable_bases)

    @cached_property
    def initializer(self) -> CodeType | None:
        """The code that each new instance runs first, where that is sure and the instances could be state."""
        method = look_up(self.cls, "__init__")
        is_candidate = self._user_bases or module_of_class(self.cls).startswith(("sorus.nn.modules.", "sorus.optim."))
        is_sure = type(method) is FunctionType and look_up(self.cls, "__new__") is object.__new__
        return method.__code__ if is_candidate and is_sure and not self.is_sealed else None

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*map(namespace_of_class, bases_of(self.cls)))

    def look_up(self, name: str) -> Any:
        return look_up(self.cls, name) if name in self.names else ABSENT

    def definers(self, name: str) -> list[type]:
        """The classes that have an attribute of this name, in the order of lookup."""
        return [base for base in self._mutable_bases if name in namespace_of_class(base)]

    def own_names(self) -> list[str]:
        """The slots, and the attributes that the user's classes define."""
        return [
            name
            for base in self._mutable_bases
            for name, value in namespace_of_class(base).items()
            if not _is_special(name) and (base in self._user_bases or type(value) is MemberDescriptorType)
        ]

    def special_methods(self) -> Iterator[tuple[str, Any]]:
        """The user's methods that run without being named, such as `__call__`."""
        for base in self._user_bases:
            for name, value in namespace_of_class(base).items():
                if _is_special(name) and (
                    type(value) in (FunctionType, staticmethod, classmethod) or name == "__call__"
                ):
                    yield name, value

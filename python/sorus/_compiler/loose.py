"""Pairs accesses with no known starting point, such as `layer.scale` in a loop, with the objects they may mean."""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType
from typing import Any

from sorus._compiler.accesses import CALL, GROW, PROBE, READ, STORE, TALLY, WHOLE, Access
from sorus._compiler.classes import Class
from sorus._compiler.origins import LIBRARY, USER, is_installed, module_of_class
from sorus._compiler.reach import PLAIN

ALL_ATTRIBUTES = Access((), WHOLE)

_Holder = tuple[Any, Class, Any]
"""An object, its class, and its `__dict__` or an empty tuple."""


class Loose:
    """Each pair is given out once, when the later of the two is added."""

    def __init__(self) -> None:
        self.stored_keys: set[Any] = set()  # as in `group["lr"] = value`, where the dict could be any
        self._accesses: dict[str, dict[Access, None]] = {USER: {}, LIBRARY: {}}
        self._holders: dict[str, list[_Holder]] = {USER: [], LIBRARY: []}

    def add_access(self, access: Access, index: int, origin: str) -> list[tuple[Any, Access]]:
        """For the links from `index` on. Each is tried by itself, since any may start from a new object."""
        pairs = []
        for part in self._split(access, index):
            if part not in self._accesses[origin] and (origin is USER or part is not ALL_ATTRIBUTES):
                self._accesses[origin][part] = None
                pairs += [(holder[0], part) for holder in self._holders[origin] if _may_mean(part, origin, *holder)]
        return pairs

    def add_holder(self, value: Any, info: Class, namespace: Any) -> list[tuple[Access, str]]:
        pairs = []
        for origin in (USER, LIBRARY) if info.derives_from_library else (USER,):
            self._holders[origin].append((value, info, namespace))
            pairs += [(a, origin) for a in self._accesses[origin] if _may_mean(a, origin, value, info, namespace)]
        return pairs

    def _split(self, access: Access, index: int) -> list[Access]:
        """Subscripts drop out: a container that has escaped counts as read in full."""
        links, use, method = access
        if use in (STORE, TALLY) and links and not isinstance(links[-1], str):
            self.stored_keys.add(links[-1][0])
            links, use = links[:-1], GROW if use == TALLY else READ
        parts = [
            Access((link,), use, method) if position == len(links) else Access((link,), READ)
            for position, link in enumerate(links[index:], index + 1)
            if isinstance(link, str)
        ]
        if method is not None:
            parts.append(Access((method,), READ))
        return [*parts, ALL_ATTRIBUTES] if use == WHOLE else parts


def _is_installed_code(value: Any, info: Class, namespace: Any) -> bool:
    """Whether it is a module, class or function of an installed package. Their attributes count only by name."""
    if info.is_class:
        module = sys.modules.get(module_of_class(value))
        return type(module) is ModuleType and is_installed(module.__dict__)
    if type(value) is FunctionType:
        return is_installed(value.__globals__)
    return type(value) is ModuleType and is_installed(namespace)


def _may_mean(access: Access, origin: str, value: Any, info: Class, namespace: Any) -> bool:
    if access is ALL_ATTRIBUTES:
        is_named_tuple = issubclass(info.cls, tuple) and type(namespace) is tuple  # whose fields have escaped with it
        return not (info.is_tensor or is_named_tuple or _is_installed_code(value, info, namespace))
    name: Any = access.links[0]
    if name in namespace:
        # `optimizer.step()` says nothing about a counter that another object calls `step`.
        return not (access.use == CALL and type(namespace[name]) in PLAIN)
    if name in info.names:
        return not (info.is_sealed or (origin is LIBRARY and name.startswith("__")))
    return origin is USER and access.use in (PROBE, STORE, TALLY)

"""Whose code a function or a class is, which decides how closely it is watched."""

from __future__ import annotations

import os
import sys
from typing import Any

USER = "user"  # installed packages too
LIBRARY = "library"  # Sorus, NumPy and the standard library, whose globals count as constant

COMPILER = "sorus._compiler"
_STANDARD_FOLDER = os.path.dirname(os.__file__)


def origin_of_namespace(namespace: dict[str, Any]) -> str:
    name, file = namespace.get("__name__"), namespace.get("__file__")
    package = name.partition(".")[0] if type(name) is str else ""
    if package in ("sorus", "numpy"):
        return LIBRARY
    is_standard = package in sys.stdlib_module_names and (type(file) is not str or file.startswith(_STANDARD_FOLDER))
    return LIBRARY if is_standard else USER


def is_installed(namespace: dict[str, Any]) -> bool:
    return "-packages" in str(namespace.get("__file__"))


def origin_of_module(name: object) -> str:
    module = sys.modules.get(name) if type(name) is str else None
    return origin_of_namespace({"__name__": name} if type(module) is not type(sys) else module.__dict__)


def module_of_class(cls: type) -> str:
    try:
        name = type.__dict__["__module__"].__get__(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""

"""Custom ops by name: `sorus.ops.mylib.swish` is the op "mylib::swish", from Python or from C++."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from sorus import _C, library
from sorus._tensor import Tensor

__all__ = ["load_library"]


def load_library(path: str | os.PathLike[str]) -> None:
    """Loads a shared library, which registers its C++ ops as it loads."""
    ctypes.CDLL(os.path.abspath(path))


class _Namespace:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, name: str) -> Callable[..., Any]:
        full_name = f"{self.__name}::{name}"
        if full_name in library._registry:
            return library._registry[full_name]
        try:
            op = _C.find_op(full_name)
        except ValueError:
            raise AttributeError(f"no op is registered as {full_name!r}") from None

        def call(*inputs: Tensor | None) -> Any:
            results = op(inputs)
            return results[0] if len(results) == 1 else tuple(results)

        return call


def __getattr__(name: str) -> _Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Namespace(name)

"""Building a module without paying for its initial values."""

from __future__ import annotations

from typing import Any, TypeVar

import sorus
from sorus.nn.modules.module import Module

M = TypeVar("M", bound=Module)


def skip_init(module_cls: type[M], *args: Any, **kwargs: Any) -> M:
    """The module with unset parameters and buffers. Its class must take a `device`."""
    device = kwargs.get("device") or sorus.get_default_device()
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=device)

"""The arguments `memory_budget` and `swap_dir`."""

from __future__ import annotations

import operator
import os
from typing import Any

from sorus import _C


def parse_size(text: str) -> int:
    """The bytes in a size such as "512MiB", "1.5 GB" or "2g". KB to TB are powers of 1000, the rest of 1024."""
    if not isinstance(text, str):
        raise TypeError(f"parse_size: expected text, not {text!r}")
    return _C.parse_size(text.encode("ascii", "backslashreplace"))


def budget_bytes(budget: Any) -> int | None:
    if budget is None:
        return None
    if isinstance(budget, str):
        try:
            count = parse_size(budget)
        except ValueError as error:
            raise ValueError(f"memory_budget: {error}") from None
    elif isinstance(budget, float):
        if not budget.is_integer():
            raise ValueError(f"memory_budget must be a whole number of bytes, not {budget!r}")
        count = int(budget)
    elif isinstance(budget, bool) or not hasattr(budget, "__index__"):
        raise TypeError(f"memory_budget must be a number of bytes or text such as '512MiB', not {budget!r}")
    else:
        count = operator.index(budget)
    if count <= 0:
        raise ValueError(f"memory_budget must be at least one byte, not {budget!r}")
    return min(count, 2**62)


def swap_folder(folder: Any) -> bytes:
    """Empty for the default."""
    if folder is not None and not isinstance(folder, str | bytes | os.PathLike):
        raise TypeError(f"swap_dir must be a path, not {folder!r}")
    return b"" if folder is None else os.fsencode(folder)

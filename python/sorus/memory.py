"""The pool that holds all tensors and workspaces, apart from memory shared by another library."""

from __future__ import annotations

import operator

from sorus import _C

__all__ = ["empty_cache", "reset_peak_stats", "set_limit", "stats"]


def stats() -> dict[str, int]:
    """`allocated_bytes` (in use), `reserved_bytes` (in use or idle), their `peak_` forms, `limit_bytes`, `live_blocks`
    and `allocations` (since the start)."""
    return dict(_C.memory_stats())


def reset_peak_stats() -> None:
    _C.reset_peak_stats()


def set_limit(limit: int | None) -> None:
    """Bounds the reserved bytes; past the limit an allocation raises `OutOfMemoryError`.

    None restores the default, which is the machine's or the container's memory.
    """
    _C.set_memory_limit(None if limit is None else min(operator.index(limit), 2**62))


def empty_cache() -> None:
    """Gives idle memory back to the system."""
    _C.empty_cache()

"""What the profiler and the debugging tools share."""

from __future__ import annotations

import contextlib
import os
from typing import Any, TypeVar

Path = str | os.PathLike[str]
T = TypeVar("T", bound="Tool")


class Tool(contextlib.ContextDecorator):
    """It runs from `start()` to `stop()`, in a `with` block, or during each call of a function that it decorates."""

    # One that has been started goes on when the caller drops it.
    _running: set[Tool] = set()

    def __init__(self, native: Any) -> None:
        self._native = native
        self._depth = 0

    def start(self: T) -> T:
        self._native.start()
        self._running.add(self)
        return self

    def stop(self) -> None:
        self._running.discard(self)
        self._native.stop()

    def __enter__(self: T) -> T:
        self.start()
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.stop()

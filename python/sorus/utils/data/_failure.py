"""Carrying an exception from a worker to the caller."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Iterator
from typing import Any


class WorkerTraceback(Exception):
    """The cause of an error from a worker: where it was raised there."""


def _name(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _with_subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _portable(value: Any) -> Any:
    with contextlib.suppress(Exception):
        return pickle.loads(pickle.dumps(value))
    return repr(value)


class Failure:
    """Pickling the exception itself would fail for a local class, and for one whose constructor differs from `args`."""

    def __init__(self, error: Exception, worker_id: int) -> None:
        self.lineage = [(id(kind), _name(kind)) for kind in type(error).__mro__]
        reduced: Any = error.__reduce__() if type(error).__module__ == "builtins" else (None, error.args)
        self.args = tuple(map(_portable, reduced[1]))
        self.attributes = {name: _portable(value) for name, value in vars(error).items()}
        self.origin = f"in DataLoader worker {worker_id}:\n" + "".join(traceback.format_exception(error)).rstrip()

    def _nearest_known_type(self) -> type[Exception]:
        known = list(_with_subclasses(Exception))
        # After a fork, the address tells apart classes of one name.
        exact, by_name = {(id(kind), _name(kind)): kind for kind in known}, {_name(kind): kind for kind in known}
        return next(exact.get(key, by_name[key[1]]) for key in self.lineage if key[1] in by_name)

    def rebuild(self) -> Exception:
        kind = self._nearest_known_type()
        try:
            error = kind(*self.args) if kind.__module__ == "builtins" else kind.__new__(kind, *self.args)
            error.args = error.args or self.args
            vars(error).update(self.attributes)
        except Exception:
            error = RuntimeError(f"{kind.__name__}{self.args}")
        error.__cause__ = WorkerTraceback(self.origin)
        return error

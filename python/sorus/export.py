"""Dynamic dimensions for `sorus.onnx.export`, under their name in PyTorch."""

from __future__ import annotations

from typing import ClassVar

__all__ = ["Dim", "dims"]


class Dim:
    """A size that an exported file leaves open. It must be right from `min` to `max`. Equal names mean equal sizes."""

    DYNAMIC: ClassVar[Dim]
    """Named after its input, and tied to no other."""
    AUTO: ClassVar[Dim]
    """The same as `DYNAMIC`."""
    STATIC: ClassVar[None] = None

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if min is not None and max is not None and min >= max:
            raise ValueError(f"Dim: min must be less than max, but they are {min} and {max}")
        self.__name__, self.min, self.max = name, min, max

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r}, min={self.min}, max={self.max})"


Dim.AUTO = Dim.DYNAMIC = Dim("")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    return tuple(Dim(name, min=min, max=max) for name in names)

"""The top-level functions that the op schema defines."""

from sorus import _C

__all__ = list(_C.namespace(""))
globals().update(_C.namespace(""))

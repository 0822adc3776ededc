"""The functions that PyTorch keeps in `special`."""

from sorus import _C

__all__ = list(_C.namespace("special"))
globals().update(_C.namespace("special"))

"""The functions that PyTorch keeps in `linalg`."""

from sorus import _C

__all__ = list(_C.namespace("linalg"))
globals().update(_C.namespace("linalg"))

LinAlgError = RuntimeError

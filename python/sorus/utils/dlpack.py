"""DLPack capsules."""

from sorus._creation import from_dlpack
from sorus._interop import to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]

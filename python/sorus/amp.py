"""Mixed precision."""

from sorus._modes import autocast

__all__ = ["autocast"]

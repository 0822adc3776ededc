"""The older spellings of `amp.autocast("cuda")` and `amp.GradScaler("cuda")`."""

from typing import Any

from sorus import _types, amp

__all__ = ["GradScaler", "autocast"]


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: _types.dtype = _types.float16, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)

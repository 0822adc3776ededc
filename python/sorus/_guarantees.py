"""Requests that Sorus always meets, whatever they say."""


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Every kernel is deterministic."""


def set_float32_matmul_precision(precision: str) -> None:
    """Names the least precision that the caller accepts. Products of float32 always have the highest."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', got {precision!r}")

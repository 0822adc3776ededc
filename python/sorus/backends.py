"""What portable programs ask about, and set for, back ends that this build does not have."""

from types import SimpleNamespace

__all__ = ["cuda", "cudnn", "mps"]


def _absent(**settings: object) -> SimpleNamespace:
    return SimpleNamespace(is_available=lambda: False, is_built=lambda: False, **settings)


cuda = _absent(matmul=SimpleNamespace(allow_tf32=False))
cudnn = _absent(enabled=True, benchmark=False, deterministic=False, allow_tf32=True)
mps = _absent()

"""What portable programs ask before they choose a device. This build has no CUDA back end."""

from sorus.cuda import amp

__all__ = ["amp", "device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def device_count() -> int:
    return 0


def is_available() -> bool:
    return device_count() > 0


def empty_cache() -> None:
    """Releases every GPU's idle memory. `memory.empty_cache` does that for the CPU."""


def manual_seed_all(seed: int) -> None:
    """Seeds every GPU's generator, of which there are none."""


manual_seed = manual_seed_all

"""What portable programs ask before they choose a device. This build has no CUDA back end."""

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]


def device_count() -> int:
    return 0


def is_available() -> bool:
    return device_count() > 0


def manual_seed_all(seed: int) -> None:
    """Seeds every GPU's generator, of which there are none."""


manual_seed = manual_seed_all

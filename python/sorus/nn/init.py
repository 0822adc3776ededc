"""Ways to fill a weight. Each writes in place, unseen by autograd, and returns the tensor."""

from __future__ import annotations

import math

import numpy as np

import sorus
from sorus import Generator, Tensor

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))], 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _require_rank(name: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.dim() <= most:
        raise ValueError(f"{name} cannot take a {tensor.dim()}-d tensor, of shape {tuple(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_rank("an initialisation by fan-in and fan-out", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _copy_(tensor: Tensor, values: Tensor) -> Tensor:
    with sorus.no_grad():
        return tensor.copy_(values)


def constant_(tensor: Tensor, val: float) -> Tensor:
    with sorus.no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    with sorus.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    with sorus.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Normal values within [a, b], from the inverse of the distribution function."""
    scale = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / scale) for bound in (a, b))
    # erfinv is infinite at -1 and 1, which float32 would hit once in some millions of draws.
    edge = math.nextafter(1.0, 0.0)
    draws = sorus.empty_like(tensor, dtype=sorus.float64).uniform_(
        max(low, -edge), min(high, edge), generator=generator
    )
    return _copy_(tensor, draws.erfinv_().mul_(scale).add_(mean).clamp_(a, b))


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[mode.lower()], 1))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def eye_(tensor: Tensor) -> Tensor:
    _require_rank("eye_", tensor, 2, 2)
    ones_(zeros_(tensor).detach().diagonal())
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Convolution weights that pass as many channels through unchanged as they can."""
    _require_rank("dirac_", tensor, 3, 5)
    if tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {groups} groups do not divide {tensor.shape[0]} output channels")
    centre = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    for group in centre.chunk(groups):
        eye_(group)
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer. Dimensions after the first count as one."""
    _require_rank("orthogonal_", tensor, 2)
    if tensor.numel() == 0 or tensor.is_meta:
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = sorus.randn(max(rows, columns), min(rows, columns), dtype=sorus.float64, device="cpu", generator=generator)
    q, r = np.linalg.qr(tall.numpy())
    q *= np.copysign(gain, gain * np.diagonal(r))  # without these signs the result is not uniformly distributed
    return _copy_(tensor, sorus.from_numpy(q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal values, with that fraction of each column set to zero."""
    _require_rank("sparse_", tensor, 2, 2)
    ranks = sorus.rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    normal_(tensor, 0.0, std, generator).detach().masked_fill_(ranks < math.ceil(sparsity * tensor.shape[0]), 0)
    return tensor

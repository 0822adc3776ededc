"""Weight and spectral normalisation, on `parametrize`."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import sorus
from sorus import Tensor
from sorus.nn import functional as F
from sorus.nn.modules.conv import _ConvTransposeNd
from sorus.nn.modules.module import Module
from sorus.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)


class _WeightNorm(Module):
    """A `dim` of -1 stands for None, as in PyTorch: one length for the whole tensor."""

    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def _lengths(self, weight: Tensor) -> Tensor:
        if self.dim == -1:
            return weight.norm()
        if not -weight.dim() <= self.dim < weight.dim():
            raise IndexError(f"weight_norm: a tensor of shape {list(weight.shape)} has no dimension {self.dim}")
        others = [dim for dim in range(weight.dim()) if dim != self.dim % weight.dim()]
        return sorus.linalg.vector_norm(weight, dim=others, keepdim=True) if others else weight.abs()

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / self._lengths(weight_v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._lengths(weight), weight


def _rename_older_keys(name: str, module: Module, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    keys = f"{prefix}{name}_g", f"{prefix}{name}_v"
    if all(key in state_dict for key in keys):
        for index, key in enumerate(keys):
            state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learns the lengths of the weight's slices along `dim` apart from their directions.

    The module also loads the state dicts of `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


class _PowerMethod:
    """Estimates the largest singular value of a weight, whose rows lie along `dim`."""

    def __init__(self, module: Module, weight: Tensor, steps: int, eps: float, dim: int | None) -> None:
        if steps <= 0:
            raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {steps}")
        self.steps, self.eps = steps, eps
        self.dim = int(isinstance(module, _ConvTransposeNd) and weight.dim() > 1) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, dim=0, eps=self.eps)

    def start(self, weight: Tensor) -> list[Tensor]:
        return [self.unit(weight.new_empty(size).normal_()) for size in self.matrix(weight).shape]

    def refine(self, matrix: Tensor, left: Tensor, right: Tensor, steps: int) -> None:
        with sorus.no_grad(), sorus.autocast("cpu", enabled=False):
            for _ in range(steps):
                left.copy_(self.unit(matrix.mv(right)))
                right.copy_(self.unit(matrix.t().mv(left)))

    def normalized(self, weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
        # Copies, since a second forward pass may refine the vectors before this one's backward.
        return weight / left.clone().dot(self.matrix(weight).mv(right.clone()))


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, method: _PowerMethod) -> None:
        super().__init__()
        self.method = method
        if weight.dim() > 1:
            left, right = method.start(weight)
            method.refine(method.matrix(weight), left, right, 15)
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return self.method.unit(weight)
        if self.training:
            self.method.refine(self.method.matrix(weight), self._u, self._v, self.method.steps)
        return self.method.normalized(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divides the weight by its largest singular value. In training, each read of the weight refines the estimate."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"spectral_norm: {type(module).__name__} has no tensor named {name!r}")
    method = _PowerMethod(module, weight, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(weight.detach(), method))

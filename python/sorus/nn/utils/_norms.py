"""Weight and spectral normalisation in their older form, whose tensors sit on the module itself."""

from __future__ import annotations

from typing import Any, TypeVar

from sorus import Tensor
from sorus.nn.modules.module import Module
from sorus.nn.parameter import Parameter
from sorus.nn.utils.parametrizations import _PowerMethod, _WeightNorm

M = TypeVar("M", bound=Module)


class _Normalized:
    """An entry of a module's `_computed`, which is made from the tensors with these suffixes. The first is learnt."""

    suffixes: tuple[str, ...]

    def sources(self, module: Module, name: str) -> list[Tensor]:
        return [getattr(module, name + suffix) for suffix in self.suffixes]

    def set(self, module: Module, name: str, value: Tensor) -> None:
        raise RuntimeError(f"{name!r} is normalised, so assign to {name + self.suffixes[0]!r} instead")


class _ByLength(_Normalized):
    suffixes = "_v", "_g"

    def __init__(self, dim: int | None) -> None:
        self.function = _WeightNorm(dim)

    def get(self, module: Module, name: str) -> Tensor:
        direction, length = self.sources(module, name)
        return self.function(length, direction)


class _BySingularValue(_Normalized):
    suffixes = "_orig", "_u", "_v"

    def __init__(self, name: str, method: _PowerMethod) -> None:
        self.name, self.method = name, method

    def get(self, module: Module, name: str) -> Tensor:
        return self.method.normalized(*self.sources(module, name))

    def __call__(self, module: Module, args: Any) -> None:
        """A forward pre-hook."""
        if self.name in module.__dict__:
            del module.__dict__[self.name]
        if module.training:
            weight, left, right = self.sources(module, self.name)
            self.method.refine(self.method.matrix(weight).t(), right, left, self.method.steps)


def _plain_parameter(op: str, module: Module, name: str) -> Parameter:
    if name in module._computed:
        raise RuntimeError(f"{op}: {name!r} of {type(module).__name__} is normalised or parametrized already")
    if (weight := module._parameters.get(name)) is None:
        raise ValueError(f"{op}: {type(module).__name__} has no parameter named {name!r}")
    return weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replaces the weight by its lengths along `dim`, `weight_g`, and its directions, `weight_v`."""
    weight, rule = _plain_parameter("weight_norm", module, name), _ByLength(dim)
    length, direction = rule.function.right_inverse(weight.detach())
    delattr(module, name)
    module.register_parameter(name + "_g", Parameter(length))
    module.register_parameter(name + "_v", Parameter(direction))
    module._compute(name, rule)
    return module


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divides `weight_orig` by its largest singular value. In training, each call refines the estimate."""
    weight = _plain_parameter("spectral_norm", module, name)
    rule = _BySingularValue(name, _PowerMethod(module, weight, n_power_iterations, eps, dim))
    left, right = rule.method.start(weight.detach())
    delattr(module, name)
    module.register_parameter(name + "_orig", weight)
    module.register_buffer(name + "_u", left)
    module.register_buffer(name + "_v", right)
    module._compute(name, rule)
    module.register_forward_pre_hook(rule)
    # Until the first call, code that initialises `weight` must reach the parameter, as it does in PyTorch.
    module.__dict__[name] = weight.detach()
    return module


def _remove(op: str, kind: type[_ByLength | _BySingularValue], module: M, name: str) -> M:
    rule = module._computed.get(name)
    if not isinstance(rule, kind):
        raise ValueError(f"{op}: {name!r} of {type(module).__name__} is not normalised in that way")
    weight = Parameter(rule.get(module, name).detach())
    module._compute(name, None)
    module.__dict__.pop(name, None)
    for suffix in rule.suffixes:
        delattr(module, name + suffix)
    for key in [key for key, hook in module._forward_pre_hooks.items() if hook.function is rule]:
        del module._forward_pre_hooks[key]
    module.register_parameter(name, weight)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    return _remove("remove_weight_norm", _ByLength, module, name)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    return _remove("remove_spectral_norm", _BySingularValue, module, name)

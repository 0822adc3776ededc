"""All parameters as one vector, and back."""

from collections.abc import Iterable

import sorus
from sorus import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return sorus.cat([param.reshape(-1) for param in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter a view of its part of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, not a {type(vec).__name__}")
    start = 0
    for param in parameters:
        param.data = vec.detach()[start : start + param.numel()].view(param.shape)
        start += param.numel()

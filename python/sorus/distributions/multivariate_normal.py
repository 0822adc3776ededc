"""The Gaussian over vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.distribution import Distribution
from sorus.distributions.utils import (
    lazy_property,
)


class MultivariateNormal(Distribution):
    """Give one of the covariance, its inverse, and its lower Cholesky factor, which is the cheapest."""

    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, covariance_matrix: Tensor | None = None, precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: give exactly one of {', '.join(forms)}")
        ((name, matrix),) = given
        if loc.dim() < 1 or matrix.dim() < 2 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError(
                f"MultivariateNormal: a loc of shape {list(loc.shape)} does not fit a {name} of {list(matrix.shape)}"
            )
        super().__init__(sorus.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2]), loc.shape[-1:], validate_args)
        # Checked and factored before they are broadcast, so that a shared matrix is handled once.
        self._require("loc", loc, constraints.real_vector)
        self._require(name, matrix, self.arg_constraints[name])
        self.loc = loc.expand(self._extended_shape())
        setattr(self, name, self._broadcast(matrix))
        if precision_matrix is not None:  # in reversed order, its factor is the inverse of the transposed one
            inverse = sorus.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            identity = sorus.eye(loc.shape[-1], dtype=matrix.dtype, device=matrix.device)
            self._factor = sorus.linalg.solve_triangular(inverse, identity, upper=False)
        else:
            self._factor = sorus.linalg.cholesky(matrix) if scale_tril is None else matrix

    def _broadcast(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._broadcast(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._broadcast(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._broadcast(self._factor.cholesky_inverse())

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (noise.unsqueeze(-2) @ self._factor.mT).squeeze(-2)

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        return sorus.linalg.solve_triangular(self._factor, columns, upper=False).square().sum((-2, -1))

    def _log_scale(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        squares = self._whitened_squares((value - self.loc).unsqueeze(-1))
        return -(squares + self.event_shape[0] * math.log(math.tau)) / 2 - self._log_scale()

    def entropy(self) -> Tensor:
        return (self.event_shape[0] * (1 + math.log(math.tau)) / 2 + self._log_scale()).expand(self.batch_shape)

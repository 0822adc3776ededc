"""Recurrent networks over whole sequences, and their cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import sorus
from sorus import Tensor
from sorus.nn import init
from sorus.nn.modules.utils import _Layer
from sorus.nn.parameter import Parameter
from sorus.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]


class _Recurrent(_Layer):
    _gates: ClassVar[int]
    _unnamed = 2
    _usual: ClassVar = {
        "proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False,
        "nonlinearity": "tanh",
    }  # fmt: skip

    def _add_weights(self, suffix: str, inputs: int, outputs: int, device: Any, dtype: Any) -> list[str]:
        rows = self._gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if outputs != self.hidden_size:
            shapes["weight_hr"] = (outputs, self.hidden_size)
        for name, shape in shapes.items():
            self._add_parameter(name + suffix, shape, device, dtype)
        return [name + suffix for name in shapes]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0.0
        for param in self.parameters():
            init.uniform_(param, -bound, bound)

    def _check_input(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        name, shape = type(self).__name__, tuple(input.shape)
        if len(shape) not in ranks:
            raise ValueError(
                f"{name}: the input must have {' or '.join(map(str, ranks))} dimensions, not shape {shape}"
            )
        if shape[-1] != self.input_size:
            raise RuntimeError(f"{name}: expected {self.input_size} input features, not an input of shape {shape}")

    def _initial_state(self, hx: Any, shapes: list[tuple[int, ...]], input: Tensor) -> list[Tensor]:
        """`hx` as a list of tensors of these shapes, or zeros."""
        if hx is None:
            return [input.new_zeros(shape) for shape in shapes]
        state = [hx] if isinstance(hx, Tensor) else list(hx)
        if (given := [tuple(part.shape) for part in state]) != shapes:
            raise RuntimeError(
                f"{type(self).__name__}: for this input the state must have shapes {shapes}, not {given}"
            )
        return state


def _checked_nonlinearity(name: str) -> str:
    if name not in ("tanh", "relu"):
        raise ValueError(f"the nonlinearity must be 'tanh' or 'relu', not {name!r}")
    return name


class RNNBase(_Recurrent):
    mode: str

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        if hidden_size <= 0 or num_layers <= 0:
            raise ValueError(f"{name}: hidden_size and num_layers must be positive, not {hidden_size} and {num_layers}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"{name}: dropout must be between 0 and 1, not {dropout}")
        if proj_size and not (self.mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: proj_size is for an LSTM, and must be below hidden_size; it is {proj_size}")
        super().__init__(
            input_size=input_size,
            hidden_size=hidden_size,
            proj_size=proj_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=float(dropout),
            bidirectional=bidirectional,
        )
        directions, outputs = ["", "_reverse"] if bidirectional else [""], proj_size or hidden_size
        self._all_weights = [
            self._add_weights(
                f"_l{layer}{direction}", outputs * len(directions) if layer else input_size, outputs, device, dtype
            )
            for layer in range(num_layers)
            for direction in directions
        ]
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Parameter]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels take the weights where they are."""

    def _state_shapes(self, *batch: int) -> list[tuple[int, ...]]:
        sizes = [self.proj_size or self.hidden_size, self.hidden_size] if self.mode == "LSTM" else [self.hidden_size]
        return [(len(self._all_weights), *batch, size) for size in sizes]

    def _run(self, inputs: tuple[Tensor, ...], state: list[Tensor], *batch_first: bool) -> Any:
        weights = [getattr(self, name) for names in self._all_weights for name in names]
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional, *batch_first
        return getattr(sorus, self.mode.lower())(*inputs, state if self.mode == "LSTM" else state[0], weights, *options)

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, list[Tensor]]:
        def reordered(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
            return state if order is None else [part.index_select(1, order) for part in state]

        self._check_input(input.data, (2,))
        state = self._initial_state(hx, self._state_shapes(int(input.batch_sizes[0])), input.data)
        output, *state = self._run((input.data, input.batch_sizes), reordered(state, input.sorted_indices))
        return input._replace(data=output), reordered(state, input.unsorted_indices)

    def _forward_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, list[Tensor]]:
        self._check_input(input, (2, 3))
        if input.dim() == 3:
            state = self._initial_state(hx, self._state_shapes(input.shape[0 if self.batch_first else 1]), input)
            output, *state = self._run((input,), state, self.batch_first)
            return output, state
        state = self._initial_state(hx, self._state_shapes(), input)
        output, *state = self._run((input.unsqueeze(1),), [part.unsqueeze(1) for part in state], False)
        return output.squeeze(1), [part.squeeze(1) for part in state]

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        output, state = (
            self._forward_packed(input, hx) if isinstance(input, PackedSequence) else self._forward_padded(input, hx)
        )
        return output, tuple(state) if self.mode == "LSTM" else state[0]


class RNN(RNNBase):
    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.nonlinearity = _checked_nonlinearity(nonlinearity)
        self.mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class LSTM(RNNBase):
    _gates, mode = 4, "LSTM"


class GRU(RNNBase):
    _gates, mode = 3, "GRU"


class RNNCellBase(_Recurrent):
    _state_parts: ClassVar[int] = 1

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        self._add_weights("", input_size, hidden_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def _step(self, cell: Callable[..., Any], input: Tensor, hx: Any) -> Any:
        self._check_input(input, (1, 2))
        state = self._initial_state(hx, [(*input.shape[:-1], self.hidden_size)] * self._state_parts, input)
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        batched = input.dim() == 2
        if not batched:
            input, state = input.unsqueeze(0), [part.unsqueeze(0) for part in state]
        if self._state_parts == 1:
            result = cell(input, state[0], *weights)
            return result if batched else result.squeeze(0)
        return tuple(part if batched else part.squeeze(0) for part in cell(input, state, *weights))


class RNNCell(RNNCellBase):
    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = _checked_nonlinearity(nonlinearity)
        self._settings += ("nonlinearity",)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(sorus.rnn_tanh_cell if self.nonlinearity == "tanh" else sorus.rnn_relu_cell, input, hx)


class LSTMCell(RNNCellBase):
    _gates, _state_parts = 4, 2

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return self._step(sorus.lstm_cell, input, hx)


class GRUCell(RNNCellBase):
    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(sorus.gru_cell, input, hx)

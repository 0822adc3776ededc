"""The recurrent ops, with the arguments that PyTorch's functions of these names take."""

import numpy as np
import pytest
from oracle import check, check_raises, randn, tensors

import sorus

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
FEATURES, HIDDEN = 5, 4


def operands(kind, batch, layers=1, directions=1, bias=True, output=HIDDEN):
    """The states, then the weights."""
    runs, rows = layers * directions, GATES[kind] * HIDDEN
    shapes = [(runs, batch, output)] + [(runs, batch, HIDDEN)] * (kind == "lstm")
    for run in range(runs):
        shapes += [(rows, FEATURES if run < directions else directions * output), (rows, output)]
        shapes += [(rows,), (rows,)] * bias + [(output, HIDDEN)] * (output != HIDDEN)
    return [randn(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]


def split(kind, rest):
    return (list(rest[:2]), list(rest[2:])) if kind == "lstm" else (rest[0], list(rest[1:]))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "layers", "directions", "bias", "batch_first", "output"),
    [(kind, 1, 1, True, False, HIDDEN) for kind in GATES]
    + [(kind, 2, 2, False, True, HIDDEN) for kind in GATES]
    + [("lstm", 2, 2, True, False, 3), ("lstm", 1, 1, False, True, 2)],
)
def test_sequences(kind, layers, directions, bias, batch_first, output):
    def run(fw, x, *rest):
        return getattr(fw, kind)(x, *split(kind, rest), bias, layers, 0.0, True, directions == 2, batch_first)

    x = randn(*((2, 3) if batch_first else (3, 2)), FEATURES)
    check(run, x, *operands(kind, 2, layers, directions, bias, output), order=2, dtype="float64")


@pytest.mark.parametrize("kind", GATES)
def test_packed_sequences(kind):
    def run(fw, x, *rest):
        return getattr(fw, kind)(x, fw.tensor([4, 4, 2, 1]), *split(kind, rest), True, 2, 0.0, True, True)

    check(run, randn(11, FEATURES), *operands(kind, 4, 2, 2))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("batch", [0, 3])
@pytest.mark.parametrize("kind", GATES)
def test_cells(kind, batch, bias):
    def run(fw, x, *rest):
        state, weights = split(kind, rest)
        return getattr(fw, f"{kind}_cell")(x, [s[0] for s in state] if kind == "lstm" else state[0], *weights)

    check(run, randn(batch, FEATURES), *operands(kind, batch, bias=bias))


@pytest.mark.parametrize("train", [True, False])
def test_dropout_comes_between_layers_in_training(train):
    def run(fw, x, h, *weights):
        return fw.gru(x, h, list(weights), True, 2, 1.0, train, False, False)

    check(run, randn(3, 2, FEATURES), *operands("gru", 2, layers=2), order=0)


@pytest.mark.parametrize(
    ("shape", "layers", "match"),
    [((0, 2, FEATURES), 1, "no steps"), ((3, 2, 9), 1, "weight_ih"), ((3, 2, FEATURES), 2, "state")],
)
def test_wrong_shapes(shape, layers, match):
    def run(fw, x, h, *weights):
        return fw.rnn_tanh(x, h, list(weights), True, layers, 0.0, True, False, False)

    check_raises(run, randn(*shape), *operands("rnn_tanh", 2), match=match)


def test_a_state_is_not_broadcast_over_the_batch():
    x, h, *weights = tensors(sorus, [randn(3, 2, FEATURES), *operands("gru", 1)])
    with pytest.raises(RuntimeError, match=r"gru: expected a state h of shape \[2, 4\]"):
        sorus.gru(x, h, weights, True, 1, 0.0, True, False, False)


@pytest.mark.parametrize("sizes", [[2, 3], [2, 2], [2, -1]])
def test_wrong_batch_sizes(sizes):
    x, sizes, h, *weights = tensors(sorus, [randn(5, FEATURES), np.array(sizes), *operands("gru", 2)])
    with pytest.raises(RuntimeError):
        sorus.gru(x, sizes, h, weights, True, 1, 0.0, True, False)

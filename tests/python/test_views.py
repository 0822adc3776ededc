"""Views: their strides, their sharing of storage, and gradients through them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from oracle import assert_same, check, check_raises, flatten, randn

import sorus

VIEWS = {
    "view": lambda fw, x: x.view(2, -1, 1, 3, 4),
    "view_as": lambda fw, x: x.view_as(fw.empty(2, 3, 2, 2)),
    "reshape": lambda fw, x: x.reshape(6, 4),
    "reshape_as": lambda fw, x: x.reshape_as(fw.empty(4, 6)),
    "flatten": lambda fw, x: (x.flatten(), x.flatten(1), x.flatten(0, 1), x[0, 0, 0].flatten(), x.ravel()),
    "unflatten": lambda fw, x: x.unflatten(-1, (-1, 2)),
    "expand": lambda fw, x: (x[:, :1].expand(1, 5, -1, 3, 4), x[0, 0, 0].expand(1, 2), x[0].expand_as(x)),
    "broadcast": lambda fw, x: (*fw.broadcast_tensors(x[:, :1], x[0]), fw.broadcast_to(x, (2, 2, 3, 4))),
    "permute": lambda fw, x: (x.permute(2, 0, 1), fw.permute(x, (-2, -1, 0))),
    "transpose": lambda fw, x: (x.transpose(0, -1), x.swapaxes(1, 1), x[0].t(), x[0, 0].t(), x[0, 0, 0].t()),
    "properties": lambda fw, x: (x[0].T, x[0].H, x.mT, x.mH, x.adjoint()),
    "movedim": lambda fw, x: (x.movedim(0, -1), x.moveaxis((2, 0), (1, 2))),
    "squeeze": lambda fw, x: (x[:1, :, :1].squeeze(), x[:1, :, :1].squeeze(-1), x[:1, :, :1].squeeze((0, 1))),
    "unsqueeze": lambda fw, x: [x.unsqueeze(dim) for dim in (0, 2, -1)],
    "atleast": lambda fw, x: (fw.atleast_1d(x[0, 0, 0]), fw.atleast_2d(x[0, 0]), fw.atleast_3d(x[0], x[0, 0])),
    "select": lambda fw, x: (x.select(1, -1), x.select(-1, 2)),
    "slice": lambda fw, x: (x[:, -2:], x[..., 1:99:2], x[:, 2:1], x[-9:1], x[:]),
    "narrow": lambda fw, x: (x.narrow(2, -3, 2), x.narrow(0, 2, 0)),
    "diagonal": lambda fw, x: [x.diagonal(offset, 2, 1) for offset in (-9, -2, 0, 1, 9)],
    "unfold": lambda fw, x: (x.unfold(2, 2, 1), x.unfold(2, 2, 2), x.unfold(1, 1, 2), x[0, 0, 0].unfold(0, 1, 1)),
    "split": lambda fw, x: (x.split(3, -1), x.split([1, 0, 2], dim=1), fw.split(x, 9), x.split_with_sizes((1, 1))),
    "split_one_used": lambda fw, x: x.split(1, 2)[2],
    "chunk": lambda fw, x: (x.chunk(2, 1), x.chunk(3, 2), x[:0].chunk(3)),
    "tensor_split": lambda fw, x: (x.tensor_split(3, 2), x.tensor_split((3, 1, 9), 2), x.tensor_split(fw.tensor(2))),
    "axis_split": lambda fw, x: (x.vsplit(2), x.hsplit([1]), x.dsplit(2), x[0, 0].hsplit(2)),
    "unbind": lambda fw, x: (x.unbind(), x.unbind(1), x.unbind(-1)[1], x[0, 0].unbind()),
    "as_strided": lambda fw, x: (x.as_strided((3, 2), (1, 7), 2), x.as_strided((4, 3, 2), (1, 2, 0))),
    "as_strided_of_part": lambda fw, x: (x[1].as_strided((2, 3), (1, 1)), x[:1].expand(3, 3, 4).as_strided((3,), (2,))),
    "copies": lambda fw, x: (fw.t_copy(x[0]), fw.unbind_copy(x), fw.squeeze_copy(x[:1], 0), x.narrow_copy(1, 1, 2)),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("order", ["C", "F"])
def test_view(name, order):
    x = np.asarray(randn(2, 3, 4, dtype=np.float64), order=order)
    check(VIEWS[name], x, order=2)
    ours, theirs = (flatten(VIEWS[name](fw, fw.from_numpy(x))) for fw in (sorus, torch))
    for a, b in zip(ours, theirs):
        assert np.shares_memory(a.numpy(), x) == np.shares_memory(b.numpy(), x)
        if b.numel():
            assert (a.stride(), a.storage_offset()) == (b.stride(), b.storage_offset())


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_view_succeeds_exactly_where_pytorch_does(data):
    sizes = data.draw(st.lists(st.integers(1, 4), max_size=4))
    strides = [data.draw(st.sampled_from([0, 1, 2, 3, 4, 6, 8, 12])) for _ in sizes]
    factors = [f for size in sizes for f in ((2, 2) if size == 4 else (size,))] + [1]
    shape = []
    for factor in data.draw(st.permutations(factors)):
        shape += [factor * shape.pop() if shape and data.draw(st.booleans()) else factor]

    def strides_of_view(fw):
        try:
            return fw.empty(200).as_strided(sizes, strides).view(shape).stride()
        except RuntimeError:
            return None

    assert strides_of_view(sorus) == strides_of_view(torch)


def test_view_as_another_dtype():
    check(lambda fw, x: (x[1:].view(fw.uint8), x.view(fw.int32), x[:, 2:].view(fw.int64)), randn(3, 4), order=0)


def test_writes_through_views_reach_the_gradient():
    def write(fw, x, y):
        base = x * 1
        before = base.t()[1:]
        base[0, ::2].mul_(y[:2])
        base.diagonal().add_(y)
        base.view(-1)[5] = y[0] * y[1]
        return base, before

    check(write, randn(3, 4, dtype=np.float64), randn(3, dtype=np.float64), order=2)


def test_shape_changes_in_place():
    def change(fw, x):
        y = x * 2
        row = y[0]
        y.unsqueeze_(1).transpose_(0, 2).squeeze_().t_().t_()
        part = y[1:].unsqueeze_(0)
        y.mul_(3)
        return y, row, part

    check(change, randn(3, 4), order=2)


def test_a_saved_tensor_cannot_change_its_shape():
    x, factor = sorus.ones(2, 2, requires_grad=True), sorus.arange(4.0).view(2, 2)
    loss = (x * factor).sum()
    factor.t_()
    with pytest.raises(RuntimeError, match="modified"):
        loss.backward()


def test_resize_keeps_the_leading_values():
    x = sorus.arange(6)[2:]
    assert x.resize_(1, 2).tolist() == [[2, 3]]
    assert x.resize_(3, 3).flatten()[:4].tolist() == [2, 3, 4, 5]
    assert x.resize_as_(sorus.empty(1, 2, 3, 4), memory_format=sorus.channels_last).stride() == (24, 1, 8, 2)


def test_broadcast_shapes():
    assert sorus.broadcast_shapes((2, 1), 3, (5, 1, 1)) == sorus.Size((5, 2, 3))
    assert sorus.broadcast_shapes() == ()


def test_views_past_32_bits():
    x = sorus.arange(3.0).view(3, 1).expand(3, 2**33)
    assert_same(x.unfold(1, 2**32, 2**32)[2, 1, -2:], torch.full((2,), 2.0))
    assert sorus.ones(2, 4)[:: 2**62].numpy().shape == (1, 4)
    assert [part.shape[1] for part in x.chunk(2, 1)] == [2**32] * 2


ERRORS = [
    lambda fw, x: x.view(5),
    lambda fw, x: x.view(-1, -1),
    lambda fw, x: x.view(-2, 6),
    lambda fw, x: x.t().view(12),
    lambda fw, x: x[:0].view(0, -1),
    lambda fw, x: x.view(2**40, 2**40, -1),
    lambda fw, x: x.t().view(fw.uint8),
    lambda fw, x: x[:, 1:].view(fw.float64),
    lambda fw, x: x.flatten(1, 0),
    lambda fw, x: x.unflatten(1, (3, 2)),
    lambda fw, x: x.expand(4, 4),
    lambda fw, x: x.expand(4),
    lambda fw, x: x.expand(-1, 3, 4),
    lambda fw, x: x.expand(2**40, 2**40, 3, 4),
    lambda fw, x: x.permute(0, 0),
    lambda fw, x: x.permute(0),
    lambda fw, x: x.transpose(0, 2),
    lambda fw, x: x[None].t(),
    lambda fw, x: x[0].mT,
    lambda fw, x: x.movedim((0, 1), (0,)),
    lambda fw, x: x.squeeze(2),
    lambda fw, x: x.unsqueeze(-4),
    lambda fw, x: x.select(0, 3),
    lambda fw, x: x[0, 0].select(0, 0),
    lambda fw, x: x.narrow(0, 5, 1),
    lambda fw, x: x.narrow(0, 2, 2),
    lambda fw, x: x.diagonal(0, 1, -1),
    lambda fw, x: x.unfold(0, 4, 1),
    lambda fw, x: x.unfold(0, 1, 0),
    lambda fw, x: x.split(0),
    lambda fw, x: x.split([1, 1]),
    lambda fw, x: x.split([4, -1]),
    lambda fw, x: x.chunk(0),
    lambda fw, x: x.vsplit(2),
    lambda fw, x: x[0, 0].unbind(),
    lambda fw, x: x.as_strided((4, 4), (4, 1)),
    lambda fw, x: x.as_strided((2,), (-1,)),
    lambda fw, x: x.as_strided((2,), (1,), -1),
    lambda fw, x: x.as_strided((3,), (2**62,)),
    lambda fw, x: fw.broadcast_shapes((2,), (3,)),
    lambda fw, x: x.requires_grad_().t_(),
    lambda fw, x: x.requires_grad_().resize_(2),
    lambda fw, x: (x.requires_grad_() * 1).unbind()[0].add_(1),
]


@pytest.mark.parametrize("fn", ERRORS)
def test_bad_input(fn):
    check_raises(fn, randn(3, 4))

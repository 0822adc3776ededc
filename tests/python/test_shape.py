"""Ops that join, pad and rearrange tensors."""

import numpy as np
import pytest
from oracle import check, check_raises, randint, randn

import sorus


def pad(fw, *args, **kwargs):
    return fw.nn.functional.pad(*args, **kwargs)


OPS = {
    "cat": lambda fw, x: [fw.cat([x, x.narrow(dim, 1, 1), x], dim) for dim in (0, 1, -1)],
    "cat_mixed_layouts": lambda fw, x: fw.concatenate((x, x.contiguous(), x[:, :0]), axis=1),
    "cat_placeholder": lambda fw, x: (fw.cat([x[0, 0, 0, :0], x], 2), fw.cat([x[0, 0, 0, :0]] * 2, 1)),
    "stack": lambda fw, x: [fw.stack([x, x * 2], dim) for dim in (0, 2, -1)] + [fw.stack([x[0, 0, 0, 0]] * 3)],
    "numpy_stacks": lambda fw, x: [
        join([part, part * 2])
        for join in (fw.hstack, fw.vstack, fw.dstack, fw.column_stack)
        for part in (x, x[0, 0], x[0, 0, 0], x[0, 0, 0, 0])
    ],
    "block_diag": lambda fw, x: fw.block_diag(x[0, 0], x[1, 0, 0], x[1, 1, 1, 1], x[0, 0, :0]),
    "meshgrid": lambda fw, x: [fw.meshgrid(x[0, 0, 0], x[:, 0, 0, 0], x.sum(), indexing=i) for i in ("ij", "xy")],
    "cartesian_prod": lambda fw, x: fw.cartesian_prod(x[0, 0, 0], x[:, 0, 0, 0]),
    "pad_constant": lambda fw, x: (pad(fw, x, (1, 2, -1, 0, 0, 3), value=1.5), pad(fw, x, (-2, -1)), pad(fw, x, ())),
    "pad_reflect": lambda fw, x: (pad(fw, x, (5, 2, -1, 3), "reflect"), pad(fw, x[0], (1, -2), "reflect")),
    "pad_replicate": lambda fw, x: (pad(fw, x, (9, 2, -1, 3), "replicate"), pad(fw, x, (1,) * 6, "replicate")),
    "pad_circular": lambda fw, x: (pad(fw, x, (6, 2, -1, 2), "circular"), pad(fw, x[0, 0], (2, -1), "circular")),
    "flip": lambda fw, x: (x.flip(-1), x.flip(0, 2), x.fliplr(), x.flipud(), x[:1].flip(0), x.sum().flip(0)),
    "roll": lambda fw, x: (x.roll(5), x.roll(-7, 1), x.roll((1, 4, 0), (0, 3, 2)), x[:0].roll(1, 0)),
    "rot90": lambda fw, x: [x.rot90(k, (-1, 1)) for k in (-1, 0, 1, 2)],
    "repeat": lambda fw, x: (x.repeat(2, 1, 2, 1, 3), x.repeat(1, 0, 1, 1), x.sum().repeat(2), x.tile((2, 1))),
    "repeat_evenly": lambda fw, x: (x.repeat_interleave(2), x.repeat_interleave(3, 1), x.repeat_interleave(0, -1)),
    "repeat_by_counts": lambda fw, x: x.repeat_interleave(fw.tensor([2, 0, 1, 3]).to(x.device), 1, output_size=6),
    "triangles": lambda fw, x: [op(x, k) for op in (fw.tril, fw.triu) for k in (-(2**31), -1, 0, 2, 9)],
    "triangles_in_place": lambda fw, x: ((x * 1).tril_(1), (x * 1).triu_(-1)),
    "diag": lambda fw, x: (x[0, 0].diag(1), x[0, 0, 0].diag(-2), x[0, :2, 0].diagflat(1)),
    "diag_embed": lambda fw, x: (x.diag_embed(), x.diag_embed(-1, 3, 0)),
    "fill_diagonal": lambda fw, x: (
        (x[0] * 1)[:, :, :4].fill_diagonal_(2),
        x.reshape(-1, 3).clone().fill_diagonal_(3, wrap=True),
        x.reshape(-1, 3).clone().fill_diagonal_(3),
    ),
    "slice_scatter": lambda fw, x: x.slice_scatter(x[..., :2] * 2, 3, 1, 5, 2),
    "select_scatter": lambda fw, x: x.select_scatter(x[:, 0] * 2, 1, -1),
    "diagonal_scatter": lambda fw, x: x.diagonal_scatter(x[..., 0] * 2, 1, 2, 3),
    "shuffles": lambda fw, x: (
        fw.nn.functional.pixel_shuffle(x, 2),
        fw.pixel_unshuffle(x, 2),
        fw.pixel_shuffle(x[0], 2),
        fw.nn.functional.channel_shuffle(x, 2),
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    check(OPS[name], randn(2, 4, 4, 6, dtype=np.float64), order=2)
    channels_last = randn(2, 4, 6, 4).transpose(0, 3, 1, 2)
    check(OPS[name], channels_last)
    check(OPS[name], channels_last, dtype="bfloat16", order=0, meta=False)


@pytest.mark.parametrize("name", ["cat", "flip", "roll", "repeat", "triangles", "diag_embed", "pad_circular"])
def test_op_on_bools(name):
    check(OPS[name], randn(2, 4, 4, 6) > 0, order=0, meta=False)


def test_cat_promotes():
    check(lambda fw, a, b, c: fw.cat([a, b, c]), randn(2), randint(0, 9, 3), randn(1, dtype=np.float64))


def test_cat_of_large_strided_parts():
    check(lambda fw, a, b: fw.cat([a, b.t(), a[:, ::2]], 1), randn(301, 257), randn(129, 301), meta=False)


def test_cat_into_one_of_its_inputs():
    x = sorus.arange(4)
    assert sorus.cat([x[2:], x[:2]], out=x).tolist() == [2, 3, 0, 1]


def test_copies_are_not_views():
    x = sorus.ones(2, 3)
    with sorus.no_grad():
        copies = x.t().reshape(6), sorus.stack([x, x]), x.repeat(2, 1), x.roll(1)
    for copy in copies:
        assert copy.mul_(sorus.ones((), requires_grad=True)).requires_grad


def test_autocast():
    def fn(fw, x):
        with fw.autocast("cpu"):
            narrow = x.bfloat16()
            padded = [pad(fw, narrow, (1, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")]
            return padded, fw.stack([x, narrow]), x.index_copy(0, fw.tensor([1, 0]), narrow)

    check(fn, randn(2, 3), order=0, meta=False)


def test_triangles_hide_nan():
    check(lambda fw, x: (x.tril(), x.triu(1)), np.full((3, 3), np.nan, np.float32), order=0)


def test_repeat_interleave_reads_the_counts():
    check(
        lambda fw, x, n: (x.repeat_interleave(n, 0), x.repeat_interleave(n[0]), fw.repeat_interleave(n.int())),
        randn(3, 2),
        np.array([2, 0, 3]),
        meta=False,
    )


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (1, 1), (3, 5), (5, 3)])
def test_triangle_indices(rows, columns):
    check(lambda fw: [op(rows, columns, k) for op in (fw.tril_indices, fw.triu_indices) for k in range(-6, 7)], order=0)


ERRORS = [
    lambda fw, x: fw.cat([]),
    lambda fw, x: fw.cat([x, x[0]]),
    lambda fw, x: fw.cat([x[0], x], 0),
    lambda fw, x: fw.cat([x, x.t()]),
    lambda fw, x: fw.cat([x, x], 2),
    lambda fw, x: fw.cat([x.sum()]),
    lambda fw, x: fw.stack([]),
    lambda fw, x: fw.stack([x, x[:2]]),
    lambda fw, x: fw.meshgrid(x[0], x[0].long(), indexing="ij"),
    lambda fw, x: fw.meshgrid(x[0], indexing="yx"),
    lambda fw, x: pad(fw, x, (1, 1, 1)),
    lambda fw, x: pad(fw, x, (1,) * 6),
    lambda fw, x: pad(fw, x, (-5, 3)),
    lambda fw, x: pad(fw, x, (4, 0), "reflect"),
    lambda fw, x: pad(fw, x, (5, 0), "circular"),
    lambda fw, x: pad(fw, x, (-2, -2), "replicate"),
    lambda fw, x: pad(fw, x, (1, 1), "reflect", 1.0),
    lambda fw, x: pad(fw, x, (1, 1, 1, 1), "reflect"),
    lambda fw, x: pad(fw, x, (1, 1), "mirror"),
    lambda fw, x: x.flip(0, -2),
    lambda fw, x: x.roll((1, 2), 0),
    lambda fw, x: x.rot90(1, (0, -2)),
    lambda fw, x: x.repeat(2),
    lambda fw, x: x.repeat(2, -1),
    lambda fw, x: x.repeat(2**40, 2**40),
    lambda fw, x: x.repeat_interleave(-1),
    lambda fw, x: x.repeat_interleave(fw.tensor([1, -1, 0]), 0),
    lambda fw, x: x.repeat_interleave(fw.tensor([1, 2]), 0),
    lambda fw, x: x.repeat_interleave(fw.tensor([1, 2, 3]), 0, output_size=5),
    lambda fw, x: x.repeat_interleave(fw.tensor([1, 2, 3]), 0, output_size=7),
    lambda fw, x: x[0].tril(),
    lambda fw, x: x[None].diag(),
    lambda fw, x: x[None].fill_diagonal_(0),
    lambda fw, x: x.select_scatter(x[0, :1], 0, 0),
    lambda fw, x: fw.pixel_shuffle(x[None], 2),
    lambda fw, x: fw.pixel_unshuffle(x[None], 2),
    lambda fw, x: fw.channel_shuffle(x[None], 2),
]


@pytest.mark.parametrize("fn", ERRORS)
def test_bad_input(fn):
    check_raises(fn, randn(3, 4))

import math

import numpy as np
import pytest
from oracle import check, check_raises, rand, randint, randn

import sorus

REDUCTIONS = ("none", "mean", "sum")


def class_losses(fw, x, target, weight):
    f, weight = fw.nn.functional, weight.detach()
    options = [{"reduction": r, "weight": w, "ignore_index": 1} for r in REDUCTIONS for w in (None, weight)]
    return [
        (
            f.cross_entropy(x, target, **o),
            f.cross_entropy(x, target, label_smoothing=0.2, **o),
            f.nll_loss(x, target, **o),
        )
        for o in options
    ]


def class_inputs(shape):
    dim = min(1, len(shape) - 1)
    return randn(*shape), randint(0, shape[dim], *shape[:dim], *shape[dim + 1 :]), rand(shape[dim], low=0.5, high=2)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(7,), (9, 3), (64, 16), (40, 1031), (3, 5, 2, 4), (0, 4)])
def test_class_indices(shape):
    check(class_losses, *class_inputs(shape))


@pytest.mark.parametrize(("dtype", "order"), [("float32", 2), ("float64", 2), ("bfloat16", 1), ("float16", 1)])
def test_class_indices_in_each_dtype(dtype, order):
    check(class_losses, *class_inputs((6, 5)), dtype=dtype, order=order, tol=1e-4 if dtype == "float32" else None)


def test_class_probabilities():
    def losses(fw, x, target, weight):
        return [fw.nn.functional.cross_entropy(x, target, weight, reduction=r, label_smoothing=0.1) for r in REDUCTIONS]

    check(losses, randn(3, 4, 2), rand(3, 4, 2), rand(4), order=2, tol=1e-4)


@pytest.mark.kernels
def test_extreme_logits_and_ignored_batches():
    x = randn(3, 20) + np.float32(1e5)
    x[0, 1:] = -math.inf
    check(lambda fw, x, t: fw.nn.functional.cross_entropy(x, t, reduction="none"), x, np.array([0, 3, 19]))
    check(lambda fw, x, t: fw.nn.functional.cross_entropy(x, t), x, np.full(3, -100))


@pytest.mark.parametrize("target", [-1, 3, 1 << 40])
@pytest.mark.parametrize("loss", ["cross_entropy", "nll_loss"])
def test_target_out_of_range(loss, target):
    for dtype in (sorus.float32, sorus.float64):
        with pytest.raises(IndexError, match=f"target {target} is out of bounds"):
            getattr(sorus.nn.functional, loss)(sorus.zeros(2, 3, dtype=dtype), sorus.tensor([0, target])).item()


def signs(x):
    return x.detach().sign()


LOSSES = {
    "mse": lambda f, x, y, r: (f.mse_loss(x, y, reduction=r), f.mse_loss(x, y, reduction=r, weight=y.exp())),
    "l1": lambda f, x, y, r: (f.l1_loss(x, y, reduction=r), f.l1_loss(x, y, reduction=r, weight=y.exp())),
    "smooth_l1": lambda f, x, y, r: [f.smooth_l1_loss(x, y, reduction=r, beta=beta) for beta in (0.0, 0.7)],
    "huber": lambda f, x, y, r: f.huber_loss(x, y, r, 0.7, y.exp()),
    "bce": lambda f, x, y, r: f.binary_cross_entropy(x.sigmoid(), y.sigmoid(), y[0].detach().exp(), reduction=r),
    "bce_with_logits": lambda f, x, y, r: f.binary_cross_entropy_with_logits(
        x, y.sigmoid(), y.detach().exp(), reduction=r, pos_weight=y[0].detach().abs()
    ),
    "soft_margin": lambda f, x, y, r: f.soft_margin_loss(x, signs(y), reduction=r),
    "multilabel": lambda f, x, y, r: f.multilabel_soft_margin_loss(x, signs(y).relu(), y[0].exp(), reduction=r),
    "kl_div": lambda f, x, y, r: (f.kl_div(x, y.exp(), reduction="batchmean"), f.kl_div(x, y, None, None, r, True)),
    "margin_ranking": lambda f, x, y, r: f.margin_ranking_loss(x, y, signs(x * y), 0.3, reduction=r),
    "hinge_embedding": lambda f, x, y, r: f.hinge_embedding_loss(x, signs(y), 0.3, reduction=r),
    "cosine_embedding": lambda f, x, y, r: f.cosine_embedding_loss(x, y, signs(y[:, 0]), -0.3, reduction=r),
    "triplet": lambda f, x, y, r: f.triplet_margin_loss(x, y, x * y, swap=True, reduction=r),
    "poisson": lambda f, x, y, r: [
        f.poisson_nll_loss(x.exp(), y.exp(), log, True, reduction=r) for log in (True, False)
    ],
    "gaussian": lambda f, x, y, r: [f.gaussian_nll_loss(x, y, v, True, 0.5, r) for v in (y * y, y[:, 0].exp(), 2.0)],
}


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize("name", LOSSES)
def test_values_and_two_gradients(name):
    def losses(fw, x, y):
        return [LOSSES[name](fw.nn.functional, x, y, reduction) for reduction in REDUCTIONS]

    check(losses, randn(4, 5), randn(4, 5, seed=1), dtype="float64", order=2, tol=1e-8)


def test_saturated_probabilities():
    probabilities, targets = np.float32([0, 1, 0, 1]), np.array([0, 0, 1, 1])
    check(lambda fw, p, t: fw.nn.functional.binary_cross_entropy(p, t.float()), probabilities, targets)
    check(
        lambda fw, x, t: fw.nn.functional.binary_cross_entropy_with_logits(x * 400 - 200, t.float()),
        probabilities,
        targets,
    )


def test_autocast_computes_in_float32():
    def losses(fw, x, target):
        with fw.autocast("cpu", dtype=fw.bfloat16):
            f = fw.nn.functional
            return f.cross_entropy(x, target), f.nll_loss(x, target), f.mse_loss(x, -x), x.prod(), x.softmax(1), x.sum()

    check(losses, *class_inputs((4, 5))[:2], dtype="bfloat16", meta=False)


def test_warnings():
    x = sorus.ones(3, 1)
    with pytest.warns(UserWarning, match="broadcast"):
        sorus.nn.functional.mse_loss(x, x[:, 0])
    with pytest.warns(UserWarning, match="deprecated"):
        assert sorus.nn.functional.l1_loss(x, -x, size_average=False).item() == 6


BAD = {
    "batch": lambda f, x, t: f.cross_entropy(x, t[:1]),
    "target_shape": lambda f, x, t: f.cross_entropy(x, t[:, None]),
    "target_dtype": lambda f, x, t: f.cross_entropy(x, t.float()),
    "weight_shape": lambda f, x, t: f.nll_loss(x, t, x[0, :2]),
    "weight_gradient": lambda f, x, t: f.cross_entropy(x, t, x[0].clone().requires_grad_()),
    "smoothing": lambda f, x, t: f.cross_entropy(x, t, label_smoothing=2.0),
    "reduction": lambda f, x, t: f.cross_entropy(x, t, reduction="average"),
    "probability": lambda f, x, t: f.binary_cross_entropy(x + 9, x.sigmoid()),
    "binary_shape": lambda f, x, t: f.binary_cross_entropy_with_logits(x, x[0]),
    "delta": lambda f, x, t: f.huber_loss(x, x, delta=0.0),
    "variance": lambda f, x, t: f.gaussian_nll_loss(x, x, -x.abs()),
}


@pytest.mark.parametrize("name", BAD)
def test_errors(name):
    check_raises(lambda fw, x, t: BAD[name](fw.nn.functional, x, t), randn(2, 3), np.array([0, 2]))


def test_multi_margin_loss_is_float32_under_autocast():
    def loss(fw, scores):
        with fw.autocast("cpu"):
            return fw.nn.functional.multi_margin_loss(scores.bfloat16(), fw.tensor([0, 2]))

    check(loss, randn(2, 3), tol=1e-2, meta=False)

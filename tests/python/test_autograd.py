"""The tape and its engine: views, writes in place, hooks, custom functions, checkpointing and modes."""

import gc
import random
import threading
import weakref

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from oracle import assert_same, check, check_raises, randn, tensors

import sorus


def write_through_slice(fw, x, y):
    out = x * 2
    out[1:, ::2].mul_(y[:2, :2])
    return out


def view_made_before_the_write(fw, x, y):
    base = x.clone()
    row = base[0]
    base.mul_(y)
    return row


def base_without_gradient(fw, x, y):
    base = fw.zeros(3, 4, dtype=x.dtype, device=x.device)
    earlier = base.t()
    base[1] = x[0] * y[1]
    base[:, 2] += x[:, 0]
    return earlier


def two_views_of_one_base(fw, x, y):
    base = (x + y).t()
    base[0].add_(base[1].clone().sin())
    base.diagonal().zero_()
    return base


def write_to_the_result_of_a_composite(fw, x, y):
    out = fw.nn.functional.linear(x.unsqueeze(0), y)
    out[0, 0] = 0
    return out.relu_()


def square_in_place(fw, x, y):
    out = x + y
    return out.mul_(out.clone())


def derived_in_place_form(fw, x, y):
    out = x * y
    out[1:].cumsum_(1)
    return out


@pytest.mark.parametrize(
    "program",
    [
        write_through_slice,
        view_made_before_the_write,
        base_without_gradient,
        two_views_of_one_base,
        write_to_the_result_of_a_composite,
        square_in_place,
        derived_in_place_form,
    ],
)
def test_gradients_through_views_and_writes(program):
    check(program, randn(3, 4), randn(3, 4, seed=1), order=2, dtype="float64")


def random_program(seed):
    def program(fw, x, y):
        rng = random.Random(seed)
        pool = [x * 1, y + 0, (x * y).t()]
        views = [
            lambda t: t.t(),
            lambda t: t[: max(1, t.shape[0] - 1)],
            lambda t: t[:, ::2],
            lambda t: t[-1:],
            lambda t: t.diagonal()[None],
        ]
        for _ in range(10):
            target, source = rng.choice(pool), rng.choice(pool)
            value = (source * 0.5).sin().mean() + source[:1, :1]
            match rng.randrange(6):
                case 0 | 1:
                    pool.append(rng.choice(views)(target))
                case 2:
                    target.add_(value)
                case 3:
                    target.mul_(value)
                case 4:
                    target.copy_(value)
                case _:
                    pool.append(target + value)
        return [t + x[0, 0] for t in pool]

    return program


def test_random_programs_of_views_and_writes():
    for seed in range(150):
        check(random_program(seed), randn(4, 4), randn(4, 4, seed=1), dtype="float64", meta=False, strides=False)


def leaf(fw, *shape):
    return fw.ones(*shape, requires_grad=True)


def backward_after_a_write(fw):
    y = leaf(fw, 3).exp()
    y.add_(1)
    y.sum().backward()


def backward_after_a_write_through_detach(fw):
    x = fw.ones(3)
    y = leaf(fw, 3) * x
    x.detach()[0] = 2
    y.sum().backward()


def backward_twice(fw):
    y = leaf(fw, 3).exp().sum()
    y.backward()
    y.backward()


def write_to_a_view_made_without_grad(fw):
    base = leaf(fw, 3) * 2
    with fw.no_grad():
        view = base[0]
    view.add_(1)


def read_a_view_made_without_grad_after_a_write(fw):
    base = fw.ones(3)
    with fw.no_grad():
        view = base[:]
    base.add_(leaf(fw, 3))
    view * 2


def write_to_outputs_that_share_memory(fw):
    class Twice(fw.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x * 2
            return y, y[:1]

    whole, part = Twice.apply(leaf(fw, 3))
    whole.mul_(10)
    part * 2


@pytest.mark.parametrize(
    "program",
    [
        read_a_view_made_without_grad_after_a_write,
        write_to_outputs_that_share_memory,
        backward_after_a_write,
        backward_after_a_write_through_detach,
        backward_twice,
        write_to_a_view_made_without_grad,
        lambda fw: leaf(fw, 3).add_(1),
        lambda fw: leaf(fw, 3)[0].add_(1),
        lambda fw: (leaf(fw, 3) * 2).unbind()[0].add_(1),
        lambda fw: (leaf(fw, 3) * 2).backward(),
        lambda fw: (leaf(fw, 3) * 2).backward(fw.ones(4)),
        lambda fw: fw.ones(1).backward(),
        lambda fw: fw.ones(1, dtype=fw.int64).requires_grad_(),
        lambda fw: (leaf(fw, 1) * 2).requires_grad_(False),
        lambda fw: fw.autograd.grad(leaf(fw, 1) * 2, leaf(fw, 1)),
        lambda fw: fw.autograd.grad(leaf(fw, 1) * 2, fw.ones(1)),
        lambda fw: setattr(leaf(fw, 2), "grad", fw.ones(3)),
        lambda fw: fw.add(leaf(fw, 2), 1, out=fw.ones(2)),
        lambda fw: fw.ones(2).register_hook(print),
    ],
)
def test_misuse_raises_as_in_pytorch(program):
    check_raises(program)


def both(program):
    assert_same(program(sorus), program(torch))


def test_writes_through_data_are_hidden():
    def program(fw):
        x = leaf(fw, 3)
        y = (x * x).sum()
        x.data.mul_(3)
        y.backward()
        return x.grad, x._version

    both(program)


def test_gradients_accumulate_in_place_and_share_nothing():
    a, b, seed = leaf(sorus, 2), leaf(sorus, 2), sorus.ones(2)
    (a + b).backward(seed)
    kept = a.grad
    (a * 2).backward(seed)
    assert a.grad is kept
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([3, 3], [1, 1], [1, 1])


def test_a_gradient_has_its_leafs_strides():
    x = sorus.ones(3, 4).t().requires_grad_()
    (x * sorus.ones(4, 3)).contiguous().sum().backward()
    assert x.grad.stride() == (1, 4)


def test_inputs_retain_grad_and_hooks():
    def program(fw):
        x, unused = leaf(fw, 3), leaf(fw, 3)
        seen = []
        middle = x * 2 + unused
        middle.retain_grad()
        middle.register_hook(lambda grad: grad * 10)
        middle.register_hook(lambda grad: grad * 7).remove()
        x.register_hook(lambda grad: seen.append(grad.clone()))
        x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
        for _ in range(2):
            (middle * middle + x).sum().backward(retain_graph=True, inputs=[x, middle])
        return seen, middle.grad, unused.grad is None, fw.autograd.grad(middle.sum(), [x, x])

    both(program)


def test_an_error_in_a_hook_reaches_the_caller():
    x = leaf(sorus, 1)
    with x.register_hook(lambda grad: 1 / 0), pytest.raises(ZeroDivisionError):
        (x * 2).backward()
    (x * 2).backward()
    assert x.grad.item() == 2
    assert sorus.is_grad_enabled()


def allocated():
    gc.collect()
    return sorus.memory.stats()["allocated_bytes"]


def test_saved_tensors_are_freed_as_backward_goes():
    x = leaf(sorus, 2**16)
    before, during = allocated(), []
    y = x.tanh()
    y.register_hook(lambda grad: during.append(allocated() - before))
    for _ in range(30):
        y = y.tanh()
    loss = y.sum()
    del y
    assert allocated() - before > 30 * x.nbytes
    loss.backward()
    assert during[0] < 4 * x.nbytes


def test_cycles_through_hooks_attributes_and_contexts_are_collected():
    class Keeps(sorus.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x * 2
            return ctx.result

    def build():
        a, b, c = leaf(sorus, 1000), leaf(sorus, 1000) * 2, sorus.ones(1000)
        a.register_hook(lambda grad: grad + a)
        b.register_hook(lambda grad: grad + b)
        c.me = c
        return [weakref.ref(x) for x in (a, b, c, Keeps.apply(leaf(sorus, 1000)))]

    before = allocated()
    references = build()
    assert allocated() == before
    assert [reference() for reference in references] == [None] * 4


def test_a_very_deep_tape_runs_and_is_freed():
    x = leaf(sorus, 1)
    y = x
    for _ in range(200_000):
        y = y * x
    y.backward(retain_graph=True)
    assert x.grad.item() == 200_001
    del y


def test_threads_accumulate_into_one_leaf():
    weight = leaf(sorus, 200_000)

    def work():
        for _ in range(20):
            (weight * 2).sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (weight.grad == 160).all()


def custom_functions(fw, x, y):
    class Scale(fw.autograd.Function):
        @staticmethod
        def forward(ctx, a, factor, b):
            out, order = (a * b).exp() * factor, a.argsort()
            ctx.save_for_backward(a, b, out)
            ctx.mark_non_differentiable(order)
            return out, order, a + 1

        @staticmethod
        def backward(ctx, grad, _, unused):
            a, b, out = ctx.saved_tensors
            return grad * out * b + unused, None, grad * out * a if ctx.needs_input_grad[2] else None

    class Reverse(fw.autograd.Function):
        @staticmethod
        def forward(a, weight=3.0):
            return a

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.weight = inputs[1]

        @staticmethod
        def backward(ctx, grad):
            return -ctx.weight * grad, None

    class DoubleInPlace(fw.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.mark_dirty(a)
            return a.mul_(2)

        @staticmethod
        def backward(ctx, grad):
            return grad * 5

    base = x + y
    DoubleInPlace.apply(base[1])
    return Scale.apply(x, 0.5, y[0])[:2], Reverse.apply(y), base


def test_custom_functions():
    check(custom_functions, randn(3, 4), randn(3, 4, seed=1), order=2, dtype="float64")


@pytest.mark.parametrize("result", [lambda g: (g, g), lambda g: g.new_ones(7), lambda g: ()])
def test_a_wrong_gradient_from_a_custom_function_is_refused(result):
    def program(fw):
        class Wrong(fw.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, grad: result(grad))

        Wrong.apply(leaf(fw, 3)).sum().backward()

    check_raises(program)


def test_once_differentiable_refuses_a_second_gradient():
    class Square(sorus.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @sorus.autograd.function.once_differentiable
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    x = leaf(sorus, 1)
    (grad,) = sorus.autograd.grad(Square.apply(x), x, create_graph=True)
    assert grad.item() == 2
    with pytest.raises(RuntimeError, match="twice"):
        (grad + x).backward()


def test_checkpoint_repeats_random_numbers_and_autocast():
    def gradients(call):
        sorus.manual_seed(3)
        x, weight = tensors(sorus, [randn(8, 8), randn(8, 8, seed=1)], grad=True)

        def block(t, scale):
            return {"out": sorus.nn.functional.dropout((t @ weight).tanh(), 0.5) * scale}

        with sorus.autocast("cpu"):
            out = call(lambda t: call(block, t, scale=2)["out"].sin(), x)
        first = sorus.autograd.grad(out.float().sum(), [x, weight], create_graph=True)
        second = sorus.autograd.grad(first[0].square().sum(), [x, weight])
        return [t.tolist() for t in (*first, *second, sorus.rand(2))]

    assert gradients(sorus.utils.checkpoint.checkpoint) == gradients(lambda f, *a, **k: f(*a, **k))


def test_checkpoint_of_a_function_that_takes_a_gradient():
    def program(fw, x):
        def penalty(t):
            return fw.autograd.grad(t.sin().square().sum(), t, create_graph=True)[0].exp()

        return fw.utils.checkpoint.checkpoint(penalty, x, use_reentrant=False)

    check(program, randn(3))


@pytest.mark.parametrize(
    "make", [lambda fw, x: fw.stack([x, x]), lambda fw, x: x.repeat(2, 1), lambda fw, x: x.roll(1)]
)
def test_a_new_tensor_made_without_grad_takes_writes_with_grad(make):
    def program(fw, x, y):
        with fw.no_grad():
            frozen = make(fw, x)
        frozen[0] += y[0]
        return frozen

    check(program, randn(3), randn(3, seed=1))


def test_checkpoint_keeps_no_activations():
    x = leaf(sorus, 2**16)
    before = allocated()
    out = sorus.utils.checkpoint.checkpoint_sequential([sorus.tanh] * 30, 3, x)
    assert allocated() - before <= 12 * x.nbytes
    out.sum().backward()
    expected = leaf(torch, 1)
    torch.nn.Sequential(*[torch.nn.Tanh()] * 30)(expected).backward()
    assert_same(x.grad[:1], expected.grad)


@pytest.mark.parametrize("changed", [0, 1])
def test_checkpoint_notices_a_changed_input_or_parameter(changed):
    x, weight = leaf(sorus, 2) * 1, leaf(sorus, 2)
    out = sorus.utils.checkpoint.checkpoint(lambda t: (t * weight).sin(), x)
    with sorus.no_grad():
        (x, weight)[changed].add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        out.sum().backward()


def test_func_grad():
    def program(fw):
        x, w = tensors(fw, [randn(3), randn(3, seed=1)])

        def loss(params, data):
            return (params["w"] * data).sin().sum() * params["b"][0], data * 2

        params = {"w": w, "b": [fw.tensor(2.0)]}
        (by_params, by_data), (value, aux) = fw.func.grad_and_value(loss, argnums=(0, 1), has_aux=True)(params, x)
        second = fw.func.grad(fw.func.grad(lambda t: t**3))(fw.tensor(2.0))
        with fw.inference_mode():
            second = second + fw.func.grad(lambda t: t * t)(fw.tensor(2.0))
        outer = leaf(fw, 3)
        fw.func.grad(lambda t: (t * outer).square().sum())(x).sum().backward()
        layer = fw.nn.Linear(3, 1, bias=False)
        by_weight = fw.func.grad(lambda p: fw.func.functional_call(layer, p, x).square().sum())({"weight": w[None]})
        results = [by_params["w"], by_params["b"][0], by_data, value, aux, second, outer.grad, by_weight["weight"]]
        return results, [t.requires_grad for t in results]

    both(program)


def test_grad_modes():
    def program(fw):
        x, seen = leaf(fw, 1), []

        def note():
            seen.append((x * 2).requires_grad)

        @fw.no_grad()
        def steps():
            yield note()
            yield note()

        for _ in steps():
            note()
        fw.no_grad(note)()
        fw.inference_mode(note)()
        fw.set_grad_enabled(False)(note)()
        note()
        with fw.no_grad(), fw.enable_grad():
            note()
        with fw.inference_mode(), fw.enable_grad():
            note()
        with fw.set_grad_enabled(False):
            thread = threading.Thread(target=note)
            thread.start()
            thread.join()
        fw.set_grad_enabled(False)
        note()
        fw.set_grad_enabled(True)
        return seen

    assert program(sorus) == program(torch)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_autocast(dtype):
    def program(fw, x, weight, labels):
        with fw.autocast("cpu", dtype=getattr(fw, dtype)):
            logits = fw.nn.functional.linear(x, weight)
            total = fw.full((4, 3), 1001.0).addmm_(x, weight.T) - 1001
            with fw.autocast("cpu", enabled=False):
                exact = x @ weight.T
            return logits, exact, total, fw.nn.functional.cross_entropy(logits, labels)

    check(program, randn(4, 8), randn(3, 8), np.array([0, 2, 1, 1]), tol=3e-2, meta=False)


@pytest.mark.parametrize("factor", [2.0, 2.1])
def test_gradcheck_accepts_only_the_right_gradient(factor):
    class Double(sorus.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * factor)

    inputs = tensors(sorus, [randn(2, 3).T, randn()], dtype="float64", grad=True)
    passed = sorus.autograd.gradcheck(lambda x, y: (Double.apply(x) * y, x.sin()), inputs, raise_exception=False)
    assert passed == (factor == 2)


@pytest.mark.parametrize("fw", [sorus, torch])
def test_a_variable_is_a_new_leaf_over_the_same_memory(fw):
    source = fw.ones(2, requires_grad=True) * 2
    variable = fw.autograd.Variable(source, requires_grad=True)
    assert variable.is_leaf and variable.requires_grad and variable.data_ptr() == source.data_ptr()
    assert not fw.autograd.Variable(source).requires_grad
    assert isinstance(source, fw.autograd.Variable)


def test_an_input_that_is_no_tensor_is_named():
    model = sorus.nn.Linear(2, 1)
    with pytest.raises(TypeError, match="grad: 'inputs' must hold only tensors, but has a tuple"):
        sorus.autograd.grad(model(sorus.ones(2)), model.named_parameters())

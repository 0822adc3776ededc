"""Compiled functions under eager autograd."""

import pytest
from compiling import assert_close, batches, network, same_as_eager, same_without_plan, snapshot

import sorus
from sorus import nn, optim
from sorus.utils.checkpoint import checkpoint


def test_training_a_compiled_module():
    def program(wrap):
        model, head = network(), nn.Linear(3, 3)
        forward, scale = wrap(model), sorus.ones(6, requires_grad=True)
        optimizer = optim.SGD([*model.parameters(), *head.parameters(), scale], 0.1)
        for x, y in batches():
            first, second = forward(x * scale), forward(x.flip(0) * scale)
            (nn.functional.cross_entropy(head(first), y) + second.mean()).backward()
            optimizer.step()
            optimizer.zero_grad()
        return snapshot(model), scale

    same_as_eager(program)


def test_the_backward_is_one_node_with_its_own_plan():
    x = sorus.randn(1000, requires_grad=True)

    def chain(x):
        for _ in range(10):
            x = x.sin() * 1.1
        return x

    def allocations(function):
        for _ in range(2):
            y, grad = function(x), sorus.ones(1000)
            before = sorus.memory.stats()["allocations"]
            sorus.autograd.grad(y, x, grad)
        return sorus.memory.stats()["allocations"] - before

    assert sorus.compile(chain)(x).grad_fn.name() == "CompiledBackward"
    assert allocations(sorus.compile(chain)) == 1 < 10 < allocations(chain)


def test_inputs_that_depend_on_each_other_and_unused_ones():
    def program(wrap):
        function = wrap(lambda a, b, unused: ((a * b).sum(), b.exp(), a.argmax(), unused.detach() + 1))
        results = []
        for x, _ in batches():
            a, unused = x.requires_grad_(), sorus.ones(1, requires_grad=True)
            outputs = function(a, a[0] * 2, unused)
            outputs[0].backward()
            results.append((outputs, a.grad, unused.grad))
        return results

    same_as_eager(program)


def test_results_with_separate_tapes_are_differentiated_one_after_another():
    def program(wrap):
        a, b = sorus.randn(6, requires_grad=True), sorus.randn(6, requires_grad=True)
        function = wrap(lambda x: ((x * a).exp().sum(), (x * b).sin().sum()))
        for x, _ in batches():
            for loss in function(x):
                loss.backward()
        return a.grad, b.grad

    same_as_eager(program)


def test_views_among_the_results_take_writes():
    def program(wrap):
        function = wrap(lambda x: (x[0], (y := x * 3), y.t()))
        grads = []
        for leaf, _ in batches():
            x = leaf.requires_grad_() * 1
            row, y, transposed = function(x)
            row.mul_(2), transposed[1].mul_(5)
            (x.square().sum() + y.sum()).backward()
            grads.append(leaf.grad)
        return grads

    same_as_eager(program)


@pytest.mark.parametrize("which", ["argument", "weight", "result", "inside"])
def test_a_saved_tensor_that_is_changed_before_backward(which):
    weight = sorus.ones(3, requires_grad=True)

    @sorus.compile
    def function(x):
        y = (x * weight * weight).exp()
        return y.mul_(2) if which == "inside" else y

    for _ in range(2):
        x = sorus.ones(3)
        y = function(x)
        with sorus.no_grad():
            {"argument": x, "weight": weight, "result": y, "inside": sorus.ones(1)}[which].mul_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            y.sum().backward()


def test_saved_tensors_are_freed_unless_the_graph_is_retained():
    x, function = sorus.ones(1 << 16, requires_grad=True), sorus.compile(lambda x: (x * 2).sin().sum())
    sorus.autograd.grad(function(x), x)
    before = sorus.memory.stats()["allocated_bytes"]
    y = function(x)
    assert_close(sorus.autograd.grad(y, x, retain_graph=True), sorus.autograd.grad(y, x))
    assert sorus.memory.stats()["allocated_bytes"] < before + 1024
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_a_second_derivative_from_outside_is_refused():
    x = sorus.ones(2, requires_grad=True)
    with pytest.raises(NotImplementedError, match="take the gradient inside"):
        sorus.autograd.grad(sorus.compile(sorus.sin)(x).sum(), x, create_graph=True)


def test_checkpoints_around_and_inside():
    def program(wrap, outside=False):
        model = network()
        inner = wrap(model if outside else lambda x: checkpoint(model, x))
        for x, _ in batches(6):
            (checkpoint(inner, x) if outside else inner(x)).square().sum().backward()
        return model[0].weight.grad

    same_without_plan(program, "checkpoint")
    results = []
    for wrap in (sorus.compile, lambda function: function):
        sorus.manual_seed(0)
        results.append(program(wrap, outside=True))
    assert_close(*results)

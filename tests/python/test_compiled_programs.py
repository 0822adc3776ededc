"""Ordinary programs, written as for PyTorch, stay in their plans and give what eager mode gives."""

import collections
import copy
import dataclasses
import types

import numpy as np
import pytest
from compiling import batches, network, same_as_eager, same_without_plan, snapshot, training_step

import sorus
from sorus import distributions, func, nn, optim


def train(wrap, model, loss_of):
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    @wrap
    def step(x):
        loss = loss_of(x)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return [step(sorus.randn(5, 4)) for _ in range(4)], snapshot(model)


def perceptron(outputs):
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, outputs))


def test_variational_autoencoder():
    def program(wrap):
        model = perceptron(8)

        def loss_of(x):
            mean, log_scale = model(x).chunk(2, -1)
            posterior = distributions.Normal(mean, log_scale.exp())
            likelihood = distributions.Bernoulli(logits=posterior.rsample()).log_prob((x > 0).float())
            return (distributions.kl_divergence(posterior, distributions.Normal(0.0, 1.0)) - likelihood).mean()

        return train(wrap, model, loss_of)

    same_as_eager(program)


def test_policy_gradient():
    def program(wrap):
        model = perceptron(3)

        def loss_of(x):
            policy = distributions.Categorical(logits=model(x))
            return -(policy.log_prob(policy.sample()) * x[:, 0] + 0.01 * policy.entropy()).mean()

        return train(wrap, model, loss_of)

    same_as_eager(program)


def test_a_plan_checks_the_parameters_of_a_distribution():
    total = sorus.zeros(())
    add = sorus.compile(lambda x: total.add_(distributions.Normal(0.0, x.t()[::2]).variance.sum()), fullgraph=True)
    scale = sorus.tensor([[1.0, -1.0, 1.0], [1.0, -1.0, 1.0]])
    assert add.plan(scale).obstacle == ""
    add(scale)
    scale[1, 2] = -2.5
    with pytest.raises(ValueError, match=r"Normal: expected .* for scale, but got -2\.5.*test_compiled_programs"):
        add(scale)
    assert total.item() == 4 and add.stats().traces == 1


def test_batch_norm_with_a_plain_average_and_an_averaged_copy():
    def program(wrap):
        model = network()
        model[1].momentum = None
        average = copy.deepcopy(model).eval()
        update = training_step(model, optim.SGD(model.parameters(), lr=0.1))

        @wrap
        def step(x, y):
            update(x, y)
            for old, new in zip(average.state_dict().values(), model.state_dict().values()):
                old.copy_(0.9 * old + 0.1 * new)

        evaluate = wrap(sorus.no_grad()(average))
        return [(step(x, y), evaluate(x)) for x, y in batches(3)], snapshot(model)

    same_as_eager(program, traces=2)


def test_gradient_penalty():
    def program(wrap):
        critic = perceptron(1)

        def loss_of(x):
            mixed = (x * sorus.rand(5, 1)).requires_grad_()
            (slope,) = sorus.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
            return critic(x).mean() + (slope.norm(dim=1) - 1).square().mean()

        return train(wrap, critic, loss_of)

    same_as_eager(program)


def test_functional_call_with_an_inner_gradient():
    def program(wrap):
        model = perceptron(2)

        def loss_of(x):
            def loss_at(weights):
                return func.functional_call(model, weights, (x,)).square().mean()

            weights = dict(model.named_parameters())
            grads = func.grad(loss_at)(weights)
            return loss_at({name: weights[name] - 0.1 * grads[name] for name in weights})

        return train(wrap, model, loss_of)

    same_as_eager(program)


def test_functional_call_follows_both_the_given_tensors_and_the_module():
    def program(wrap):
        model, x = perceptron(2), sorus.randn(3, 4)
        given = {"0.weight": sorus.randn(8, 4)}
        both = wrap(sorus.no_grad()(lambda: (func.functional_call(model, given, (x,)), model(x))))
        results = [both(), both()]
        given["0.weight"] = sorus.randn(8, 4)
        results.append(both())
        model[0].weight = nn.Parameter(sorus.randn(8, 4))
        results.append(both())
        model[2].bias = nn.Parameter(sorus.randn(2))
        return results, both()

    same_as_eager(program, traces=4)


@pytest.mark.parametrize(
    "key_of",
    [
        lambda i: i,
        lambda i: (slice(None), i),
        lambda i: (i, slice(1, None), -i),
        lambda i: (None, ..., i.to(sorus.int16), 0),
        lambda i: (i, 1, i - 1, i),
    ],
)
def test_assignment_at_a_position_that_is_a_tensor(key_of):
    def program(wrap):
        cache = sorus.zeros(3, 3, 3, 3)

        @wrap
        def write(position, value):
            cache[key_of(position)] = value.detach()
            other = cache * value.float().sum()
            other[key_of(position)] = value
            other[key_of(position - 1)] = 7
            return other.detach(), sorus.autograd.grad(other.square().sum(), value)

        shape = cache[key_of(sorus.tensor(0))].shape[-1:]
        values = [sorus.randn((1, *shape), dtype=sorus.float64, requires_grad=True) for _ in range(3)]
        return [write(sorus.tensor(position), value) for position, value in enumerate(values)], cache

    same_as_eager(program)


def test_a_position_out_of_range_is_an_index_error():
    cache = sorus.zeros(3, 2)
    write = sorus.compile(lambda position: cache.__setitem__(position, 1), fullgraph=True)
    write(sorus.tensor(-1))
    with pytest.raises(IndexError):
        write(sorus.tensor(3))
    assert cache.tolist() == [[0, 0], [0, 0], [1, 1]]


def test_reading_at_a_position_that_is_a_tensor_says_why_it_cannot_be_compiled():
    with pytest.raises(RuntimeError, match="a subscript with a 0-d tensor"):
        sorus.compile(lambda x, i: x[i], fullgraph=True)(sorus.zeros(3), sorus.tensor(1))


def test_assigning_a_token_to_masked_rows():
    def program(wrap):
        model = perceptron(3)

        def loss_of(x):
            hidden = model(x)
            hidden[x[:, 0] > 0] = model[2].bias
            return hidden.sin().sum()

        return train(wrap, model, loss_of)

    same_as_eager(program)


@pytest.mark.parametrize("dtype", [None, sorus.float64])
def test_a_copy_of_a_large_array_sees_every_change(dtype):
    def program(wrap):
        array = np.zeros((600, 600), np.float32)
        total = wrap(lambda: sorus.tensor(array[5:7, ::2], dtype=dtype).add_(1).sum())
        results = []
        for column in range(0, 6, 2):
            array[5, column] = 1
            results.append(total())
        return results, array.sum()

    same_as_eager(program)


def test_an_inner_loop_starts_each_call_with_a_new_optimizer():
    def program(wrap):
        @wrap
        def fit(target):
            guess = sorus.zeros(3, requires_grad=True)
            optimizer = optim.Adam([guess], lr=0.5)
            optimizer.cycle = optimizer
            for _ in range(3):
                optimizer.zero_grad()
                (guess - target).square().sum().backward()
                optimizer.step()
                optimizer.param_groups[0]["lr"] /= 2
            return guess.detach()

        return [fit(sorus.randn(3)) for _ in range(3)]

    same_as_eager(program)


class Pair(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


class Attributes(dict):
    def __init__(self, first, second):
        super().__init__(first=first, second=second)
        self.__dict__ = self


class Labelled(list):
    pass


def labelled(first, second):
    result = Labelled([first])
    result.label = second
    return result


@pytest.mark.parametrize(
    ("make", "read"),
    [(Pair, tuple), (Attributes, lambda x: (x.first, x["second"])), (labelled, lambda x: (x[0], x.label))],
)
def test_a_result_of_a_container_class_with_more_than_items(make, read):
    def program(wrap):
        function = wrap(lambda x: make(x + 1, x * 2))
        return [read(function(sorus.randn(2))) for _ in range(5)]

    same_without_plan(program, "returns a new")


def test_run_keeps_the_value_of_each_step_in_a_dataclass():
    @dataclasses.dataclass
    class Metrics:
        total: sorus.Tensor
        shape: sorus.Size

    total = sorus.zeros(())
    step = sorus.compile(lambda x: Metrics(total.add_(x.sum()), x.shape), fullgraph=True)
    metrics = step.run([sorus.ones(2)] * 3)
    assert (metrics.total.tolist(), metrics.shape, step.stats().replays) == ([2, 4, 6], (2,), 2)


def test_a_compiled_module_loads_as_its_class_does():
    class Renaming(nn.Linear):
        def load_state_dict(self, state):
            return super().load_state_dict({"weight": state["kernel"]})

    model = sorus.compile(Renaming(1, 1, bias=False))
    model.load_state_dict({"kernel": sorus.full((1, 1), 3.0)})
    assert model(sorus.ones(1)).item() == 3


@dataclasses.dataclass
class Batch:
    x: sorus.Tensor
    scale: float


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        (Batch, lambda batch: batch.x * batch.scale),
        (types.SimpleNamespace, lambda batch: batch.x * batch.scale),
        (collections.UserDict, lambda batch: batch["x"] * batch["scale"]),
    ],
)
def test_new_batches_of_one_kind_share_a_plan(kind, read):
    def program(wrap):
        function = wrap(read)
        return [function(kind(x=sorus.randn(2), scale=scale)) for scale in (1, 1, 2, 1, 2)]

    same_as_eager(program, traces=2)


def test_the_class_of_a_batch_is_guarded():
    def program(wrap):
        class Shifted(Batch):
            shift = 1

            def inputs(self):
                return self.x + self.shift

        function = wrap(lambda batch: batch.inputs())
        results = [function(Shifted(sorus.randn(2), 1)) for _ in range(2)]
        Shifted.shift = 2
        return results, function(Shifted(sorus.randn(2), 1))

    same_as_eager(program, traces=2)


def test_a_hook_that_outlives_the_call_sees_its_own_batch():
    weight = sorus.ones(2, requires_grad=True)

    @sorus.compile
    def forward(batch):
        hidden = weight * 2
        hidden.register_hook(lambda grad: grad * batch[0])
        return hidden.sum()

    for value in (1.0, 2.0):
        (grad,) = sorus.autograd.grad(forward([sorus.full((2,), value)]), weight)
        assert grad.tolist() == [2 * value] * 2


def test_a_dry_run_leaves_its_arguments_as_they_were():
    def step(batch, log):
        batch.x, batch.scale = batch.x * 2, 0
        log["sizes"].append(len(batch.x))
        return batch.x

    x = sorus.ones(2)
    batch, log = Batch(x, 1), {"sizes": []}
    assert "among its arguments" in sorus.compile(step).plan(batch, log=log).obstacle
    assert batch.x is x and batch.scale == 1 and log == {"sizes": []}

"""Trains random networks within random budgets, beside the same run without one.

python tests/python/budget_networks.py FIRST_SEED END_SEED
"""

import gc
import random
import sys

import numpy as np

import sorus
from sorus import nn, optim
from sorus.nn import functional as F
from sorus.utils.checkpoint import checkpoint

CALLS = 4


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


class Attention(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.qkv, self.out, self.dropout = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width), dropout

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.dropout * self.training)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Recurrent(nn.Module):
    def __init__(self, kind, width):
        super().__init__()
        self.layer = kind(width, width, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0]


def smooth(rng):
    """A kink would let rounding flip a gradient."""
    return rng.choice([nn.Tanh, nn.GELU, nn.SiLU, nn.Softplus])()


def block(rng, width):
    hidden = width * rng.choice([1, 2, 4])
    layers = [nn.LayerNorm(width), nn.Linear(width, hidden), smooth(rng), nn.Dropout(rng.choice([0, 0.2]))]
    return rng.choice([Residual, Residual, nn.Sequential, Checkpointed])(*layers, nn.Linear(hidden, width))


def perceptron(rng):
    width, classes, rows = rng.choice([48, 96, 130]), rng.choice([7, 300, 1001]), rng.choice([1, 33, 64, 256])
    layers = [block(rng, width) for _ in range(rng.randint(1, 4))]
    if rows > 1 and rng.random() < 0.5:
        layers.append(nn.BatchNorm1d(width))
    model = nn.Sequential(*layers, nn.Linear(width, classes))
    return model, lambda: (sorus.randn(rows, width), sorus.randint(classes, (rows,)))


def language_model(rng):
    width, vocabulary, shape = rng.choice([32, 64]), rng.choice([257, 2000]), rng.choice([(1, 24), (3, 10), (4, 32)])
    embedding, head, layers = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary), []
    if rng.random() < 0.5:
        head.weight = embedding.weight
        embedding.weight.data.mul_(0.1)
    for _ in range(rng.randint(1, 3)):
        mixer = Attention(width, rng.choice([0, 0.1])) if rng.random() < 0.8 else Recurrent(nn.LSTM, width)
        layers += [Residual(nn.LayerNorm(width), mixer), block(rng, width)]

    def batch():
        targets = sorus.randint(vocabulary, (shape[0] * shape[1],))
        targets[1::5] = -100
        return sorus.randint(vocabulary, shape), targets

    return nn.Sequential(embedding, *layers, nn.Flatten(0, 1), head), batch


def convolutional(rng):
    channels, side, rows = rng.choice([8, 24, 32]), rng.choice([9, 16]), rng.choice([2, 5, 8])
    layers = [nn.Conv2d(3, channels, 3, padding=1)]
    for _ in range(rng.randint(1, 3)):
        size, groups = rng.choice([(3, 1), (3, 1), (1, 1), (3, channels)])
        norm = rng.choice([nn.BatchNorm2d(channels), nn.GroupNorm(4, channels), nn.Dropout2d(0.1)])
        convolution = nn.Conv2d(channels, channels, size, padding=size // 2, groups=groups, bias=False)
        layers.append(rng.choice([Residual, nn.Sequential])(convolution, norm, smooth(rng)))
    model = nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(channels * (side // 2) ** 2, 10))
    return model, lambda: (sorus.randn(rows, 3, side, side), sorus.randint(10, (rows,)))


# With a small `eps`, a gradient that is only rounding would take a full step.
OPTIMIZERS = [
    lambda params: optim.SGD(params, lr=0.02),
    lambda params: optim.SGD(params, lr=0.02, momentum=0.9, weight_decay=0.01),
    lambda params: optim.AdamW(params, lr=1e-3, eps=1e-3),
    lambda params: optim.Adam(params, lr=1e-3, eps=1e-3, amsgrad=True),
    lambda params: optim.NAdam(params, lr=1e-3, eps=1e-3),
    lambda params: optim.Adagrad(params, lr=1e-2, initial_accumulator_value=0.1),
]


class Run:
    def __init__(self, seed):
        rng = random.Random(seed)
        sorus.manual_seed(seed)
        self.model, self.batch = rng.choice([perceptron, language_model, convolutional])(rng)
        for parameter in list(self.model.parameters())[:-2] if rng.random() < 0.2 else []:
            parameter.requires_grad_(rng.random() < 0.5)
        self.optimizer = rng.choice(OPTIMIZERS)([p for p in self.model.parameters() if p.requires_grad])
        self.style = rng.choice(["clear last", "clear last", "clear first", "accumulate", "infer"])
        self.clips = rng.random() < 0.3
        self.loss_options = rng.choice([{}, {}, {"label_smoothing": 0.1}, {"reduction": "none"}])
        self.model.train(self.style != "infer")

    def step(self, x, y, updates):
        if self.style == "infer":
            with sorus.no_grad():
                return self.model(x)
        if self.style == "clear first":
            self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x), y, **self.loss_options).mean()
        loss.backward()
        if updates:
            if self.clips:
                nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
            self.optimizer.step()
        if updates and self.style != "clear first":
            self.optimizer.zero_grad()
        return loss.detach()

    def arguments(self, call):
        return (*self.batch(), self.style != "accumulate" or call % 2 == 1)

    def values(self):
        states = [value for state in self.optimizer.state.values() for value in state.values()]
        grads = [p.grad for p in self.model.parameters() if p.grad is not None]
        return [
            t.detach().double().numpy() for t in (*self.model.state_dict().values(), *states, *grads, sorus.rand(2))
        ]


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-4 * max(np.abs(b).max(), 0.05))


def reference(seed):
    """The results, the final state, and the range of budgets that make a difference."""
    run, results, reports = Run(seed), [], []
    step = sorus.compile(run.step, fullgraph=True)
    for call in range(CALLS):
        arguments = run.arguments(call)
        reports.append(step.plan(*arguments))
        results.append(step(*arguments).numpy().copy())
    return results, run.values(), max(r.min_budget_bytes for r in reports), max(r.peak_bytes for r in reports)


def check(seed):
    """Returns the report of the last call."""
    expected_results, expected_values, least, most = reference(seed)
    budget = least + int((most - least) * random.Random(seed).choice([0, 0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.97]))
    expected_values = [values.copy() for values in expected_values]
    gc.collect()
    others = sorus.memory.stats()["allocated_bytes"]
    run, results = Run(seed), []
    step = sorus.compile(run.step, memory_budget=budget)
    for call in range(CALLS):
        arguments = run.arguments(call)
        report = step.plan(*arguments)
        assert report.min_budget_bytes <= least and report.peak_bytes <= budget
        gc.collect()
        before = sorus.memory.stats()["allocated_bytes"] - others
        sorus.memory.reset_peak_stats()
        results.append(step(*arguments).numpy().copy())
        peak = sorus.memory.stats()["peak_allocated_bytes"] - others
        allowed = (budget if run.style == "accumulate" else report.peak_bytes) + untouched_bytes(run, call)
        # The state starts in memory, and another plan may have left more there.
        assert call == 0 or peak <= max(allowed, before), (call, peak, report)
        held = sorus.memory.stats()["allocated_bytes"] - others
        assert held <= allowed, (call, held, allowed, run.style, report)
    assert step.stats().eager_calls == 0
    assert_same(results, expected_results)
    assert_same(run.values(), expected_values)
    return report


def untouched_bytes(run, call):
    """At most this much is held by tensors that the function has not seen, or that are too small to swap."""
    sizes = [value.numel() * 4 + 64 for state in run.optimizer.state.values() for value in state.values()]
    if run.style == "infer" or (run.style == "accumulate" and call == 0):
        return sum(sizes) + 4096  # with the targets, and the counters of batch norms
    return sum(min(size, 16384) for size in sizes) if run.style == "accumulate" else 0


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(number)
        except (AssertionError, RuntimeError) as error:
            print(f"seed {number}: {error}", flush=True)

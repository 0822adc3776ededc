"""The work to time. Each workload takes `sorus` or `torch`. A model gives a `Job`, and an op a function that calls it.

Weights and inputs come from NumPy, so both frameworks compute the same numbers.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    """With labels it is a step of training with AdamW, and otherwise inference."""

    model: Any
    inputs: Any
    labels: Any = None


def normal(fw, *shape, seed=0):
    return fw.from_numpy(np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)).clone()


def integers(fw, high, *shape, seed=0):
    return fw.from_numpy(np.random.default_rng([seed, *shape]).integers(high, size=shape)).clone()


def initialize(fw, model):
    with fw.no_grad():
        for seed, (name, parameter) in enumerate(sorted(model.named_parameters(), key=lambda item: item[0])):
            noise = normal(fw, *parameter.shape, seed=seed)
            if parameter.dim() > 1:
                parameter.copy_(noise / math.sqrt(parameter[0].numel()))
            else:
                parameter.copy_(0.1 * noise + name.endswith("weight"))
    return model


def residual(fw, branch, shortcut=None):
    class Residual(fw.nn.Module):
        def __init__(self):
            super().__init__()
            self.branch, self.shortcut = branch, shortcut or fw.nn.Identity()

        def forward(self, x):
            return self.shortcut(x) + self.branch(x)

    return Residual()


def transformer(fw, vocabulary, length, width, heads, depth, causal):
    nn = fw.nn

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

        def forward(self, x):
            q, k, v = self.qkv(x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
            return self.out(mixed.transpose(1, 2).flatten(2))

    class Embedding(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Parameter(fw.empty(length, width))

        def forward(self, tokens):
            return self.tokens(tokens) + self.positions

    layers = [Embedding()]
    for _ in range(depth):
        feed_forward = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        layers += [residual(fw, nn.Sequential(nn.LayerNorm(width), *part)) for part in ([Attention()], feed_forward)]
    return nn.Sequential(*layers, nn.LayerNorm(width))


def convolution(fw, inputs, outputs, size=3, stride=1):
    nn = fw.nn
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


def mlp(fw):
    """Train a 784-512-512-10 MLP, batch 128"""
    nn = fw.nn
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
    return Job(model, normal(fw, 128, 784), integers(fw, 10, 128))


def cnn(fw):
    """Train a 3-layer CNN on 32x32 images, batch 64"""
    nn, layers = fw.nn, []
    for channels in [(3, 32), (32, 64), (64, 128)]:
        layers += [convolution(fw, *channels), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))
    return Job(model, normal(fw, 64, 3, 32, 32), integers(fw, 10, 64))


def gpt(fw):
    """Train a GPT, 4 layers of width 256, 8 x 128 tokens"""
    model = fw.nn.Sequential(transformer(fw, 4096, 128, 256, 4, 4, causal=True), fw.nn.Linear(256, 4096))
    return Job(model, integers(fw, 4096, 8, 128), integers(fw, 4096, 8, 128, seed=1))


def resnet(fw):
    """Run ResNet-18 on 224x224 images, batch 4"""
    nn, width = fw.nn, 64
    layers = [convolution(fw, 3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        inputs, width = width, width * stride
        branch = nn.Sequential(convolution(fw, inputs, width, 3, stride), nn.ReLU(), convolution(fw, width, width))
        layers += [residual(fw, branch, convolution(fw, inputs, width, 1, stride) if stride > 1 else None), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))
    return Job(model, normal(fw, 4, 3, 224, 224))


def encoder(fw):
    """Run an encoder, 6 layers of width 384, 8 x 128 tokens"""
    return Job(transformer(fw, 30000, 128, 384, 12, 6, causal=False), integers(fw, 30000, 8, 128))


def token(fw):
    """Run GPT-2 (124M) on one token"""
    body, head = transformer(fw, 50257, 1, 768, 12, 12, causal=True), fw.nn.Linear(768, 50257, bias=False)
    head.weight = body[0].tokens.weight
    return Job(fw.nn.Sequential(body, head), integers(fw, 50257, 1, 1))


def op(name, *shapes, **options):
    """Calls the function of that name on random tensors."""

    def workload(fw):
        function = getattr(fw.nn.functional, name, None) or getattr(fw, name)
        return functools.partial(function, *(normal(fw, *s, seed=i) for i, s in enumerate(shapes)), **options)

    arguments = ["x".join(map(str, shape)) for shape in shapes] + [f"{key}={value}" for key, value in options.items()]
    workload.__doc__ = f"{name}({', '.join(arguments)})"
    return workload


MODELS = {model.__name__: model for model in (mlp, cnn, gpt, resnet, encoder, token)}
OPS = {
    "add_tiny": op("add", (8,), (8,)),
    "add": op("add", (1024, 1024), (1024,)),
    "matmul_small": op("matmul", (96, 96), (96, 96)),
    "matmul": op("matmul", (1024, 1024), (1024, 1024)),
    "linear_row": op("linear", (1, 1024), (16384, 1024)),
    "conv": op("conv2d", (16, 128, 28, 28), (128, 128, 3, 3), padding=1),
    "attention": op("scaled_dot_product_attention", *[(2, 8, 512, 64)] * 3, is_causal=True),
    "softmax": op("softmax", (512, 4096), dim=-1),
    "layer_norm": op("layer_norm", (2048, 1024), normalized_shape=(1024,)),
    "gelu": op("gelu", (2048, 1024)),
    "sum": op("sum", (2048, 1024), dim=0),
    "max_pool": op("max_pool2d", (16, 64, 56, 56), kernel_size=2),
}

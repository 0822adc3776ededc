"""The C++ modules, optimizers and schedulers against PyTorch, and their files against Python's.

tests/cpp/programs/peer.cpp has the C++ side of each case, under the same name.
"""

import subprocess
import warnings

import numpy as np
import pytest
import torch
from oracle import assert_same, flatten, rand, randint, randn, tensors
from programs import find_program

import sorus


def convert(value, fw):
    """Copies the tensors in nested containers to the framework `fw`."""
    if isinstance(value, dict):
        return {key: convert(item, fw) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(convert(item, fw) for item in value)
    is_tensor = isinstance(value, (torch.Tensor, sorus.Tensor))
    return fw.from_numpy(value.detach().numpy().copy()) if is_tensor else value


def ask_peer(task, requests, folder):
    sorus.save(requests, folder / "request")
    subprocess.run([find_program("sorus_peer"), task, folder / "request", folder / "reply"], check=True, timeout=60)
    return sorus.load(folder / "reply")


def reply_of(replies, name):
    assert not isinstance(replies[name], str), replies[name]
    return replies[name]


def assert_same_dict(ours, theirs):
    assert list(ours) == list(theirs)
    assert_same(list(ours.values()), list(theirs.values()), tol=1e-4)


def tied_model(fw, nn):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(fw.ones(4))
            self.register_buffer("shift", fw.ones(4), persistent=False)
            self.tokens = nn.Embedding(7, 4)
            self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
            self.head = nn.Linear(4, 7, bias=False)
            self.head.weight = self.tokens.weight

        def forward(self, ids):
            x = self.tokens(ids) * self.scale + self.shift
            for block in self.blocks:
                x = x + block(x)
            return self.head(x)

    return Model()


def pool1d(fw, nn):
    first = nn.MaxPool1d(2, 1, dilation=2), nn.AvgPool1d(2, ceil_mode=True)
    return nn.Sequential(*first, nn.AdaptiveMaxPool1d(3), nn.AdaptiveAvgPool1d(2))


def volumes(fw, nn):
    first = nn.Conv3d(4, 3, (3, 1, 2), padding=1), nn.BatchNorm3d(3), nn.ConvTranspose3d(3, 2, 2, 2)
    return nn.Sequential(*first, nn.MaxPool3d(2), nn.AvgPool3d(2, 1), nn.AdaptiveMaxPool3d(3), nn.AdaptiveAvgPool3d(2))


def pool2d(fw, nn):
    return nn.Sequential(
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.MaxPool2d(2),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.AdaptiveMaxPool2d((4, 3)),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Unflatten(1, (2, 8)),
    )


def pre_norm(nn, layer):
    return layer(8, 2, 12, 0.0, nn.functional.silu, 0.1, batch_first=True, norm_first=True, bias=False)


def causal(fw, length):
    return fw.ones(length, length, dtype=fw.bool).triu(1)


def padding(batch, length):
    return np.arange(length) >= length - np.arange(batch)[:, None]


def call_plainly(fw, module, *inputs):
    return module(*inputs)


def call_lstm(fw, module, x, h, c):
    return module(x, None if h is None else (h, c))


def call_attention(fw, module, query, key, value, mask, padded):
    return module(query, key, value, attn_mask=mask, key_padding_mask=padded, average_attn_weights=False)


def call_encoder(fw, module, x, padded):
    return module(x, causal(fw, 5), padded)


def call_decoder(fw, module, x, memory, padded):
    return module(x, memory, causal(fw, 5), memory_key_padding_mask=padded)


def case(make, *inputs, call=call_plainly):
    return make, inputs, call


def named(name, *inputs):
    return case(lambda fw, nn: getattr(nn, name)(), *inputs)


SIGNAL, IMAGE, IDS, LABELS = randn(3, 4, 9), randn(2, 4, 6, 7), randint(0, 7, 3, 9), np.array([0, 3, 1, 2, 3])
CHANCES = rand(5, 4, low=0.1, high=0.9), rand(5, 4, seed=1)
WEIGHTS = [1.0, 2.0, 0.5, 3.0]
ACTIVATIONS = (
    "ReLU ReLU6 LeakyReLU PReLU ELU SELU GELU SiLU Mish Sigmoid Tanh Softplus Hardtanh Hardsigmoid Hardswish GLU"
)
# fmt: off
MODULES = {
    "linear": case(lambda fw, nn: nn.Linear(5, 3), randn(2, 4, 5)),
    "embedding": case(lambda fw, nn: nn.Embedding(7, 3, padding_idx=-2), IDS),
    "tied": case(tied_model, IDS),
    "conv1d": case(lambda fw, nn: nn.Conv1d(4, 6, 3, 2, 1, groups=2), SIGNAL),
    "conv1d_circular": case(lambda fw, nn: nn.Conv1d(4, 2, 3, 1, 2, bias=False, padding_mode="circular"), SIGNAL),
    "conv2d": case(lambda fw, nn: nn.Conv2d(4, 3, (3, 2), (1, 2), (2, 1), (2, 1)), IMAGE),
    "conv2d_same": case(lambda fw, nn: nn.Conv2d(4, 3, 3, padding="same", dilation=2), IMAGE),
    "conv2d_reflect": case(lambda fw, nn: nn.Conv2d(4, 3, (2, 3), padding="same", padding_mode="reflect"), IMAGE),
    "conv_transpose1d": case(lambda fw, nn: nn.ConvTranspose1d(4, 6, 3, 2, output_padding=1, groups=2), SIGNAL),
    "conv_transpose2d": case(lambda fw, nn: nn.ConvTranspose2d(4, 3, 3, 2, (1, 0), dilation=2), IMAGE),
    "batch_norm1d": case(lambda fw, nn: nn.BatchNorm1d(4, momentum=None), SIGNAL),
    "batch_norm2d": case(lambda fw, nn: nn.BatchNorm2d(4, 0.1, 0.3), IMAGE),
    "batch_norm_bare": case(lambda fw, nn: nn.BatchNorm2d(4, affine=False, track_running_stats=False), IMAGE),
    "layer_norm": case(lambda fw, nn: nn.LayerNorm((4, 9), 0.1), SIGNAL),
    "rms_norm": case(lambda fw, nn: nn.RMSNorm(9), SIGNAL),
    "group_norm": case(lambda fw, nn: nn.GroupNorm(2, 4), IMAGE),
    "pool1d": case(pool1d, SIGNAL),
    "pool2d": case(pool2d, IMAGE),
    "volumes": case(volumes, randn(2, 4, 4, 5, 4)),
    "encoder_in_sequence": case(
        lambda fw, nn: nn.Sequential(nn.Linear(5, 8), nn.TransformerEncoderLayer(8, 2, 12, 0.0), nn.Identity()),
        randn(4, 2, 5)),
    **{name: named(name, 4 * randn(5, 8)) for name in ACTIVATIONS.split()},
    "softmax": case(lambda fw, nn: nn.Sequential(nn.LogSoftmax(0), nn.Softmax(1)), SIGNAL),
    "dropout": case(lambda fw, nn: nn.Dropout(1.0), IMAGE),
    "dropout2d": case(lambda fw, nn: nn.Dropout2d(1.0), IMAGE),
    **{name: named(name, *CHANCES) for name in ("MSELoss", "L1Loss", "SmoothL1Loss", "BCELoss")},
    "huber": case(lambda fw, nn: nn.HuberLoss("none", 0.2), *CHANCES),
    "kl_div": case(lambda fw, nn: nn.KLDivLoss(reduction="sum", log_target=True), *CHANCES),
    "cross_entropy": case(
        lambda fw, nn: nn.CrossEntropyLoss(fw.tensor(WEIGHTS), label_smoothing=0.1), randn(5, 4), LABELS),
    "nll": case(lambda fw, nn: nn.NLLLoss(fw.tensor(WEIGHTS), ignore_index=1), randn(5, 4), LABELS),
    "bce_logits": case(lambda fw, nn: nn.BCEWithLogitsLoss(pos_weight=fw.tensor(WEIGHTS)), *CHANCES),
    "lstm": case(
        lambda fw, nn: nn.LSTM(5, 4, 2, bidirectional=True, proj_size=3),
        randn(6, 2, 5), randn(4, 2, 3), randn(4, 2, 4), call=call_lstm),
    "lstm_unbatched": case(
        lambda fw, nn: nn.LSTM(5, 4, bias=False, batch_first=True), randn(6, 5), None, None, call=call_lstm),
    "gru": case(lambda fw, nn: nn.GRU(5, 4, 2, batch_first=True), randn(3, 6, 5), None),
    "attention": case(
        lambda fw, nn: nn.MultiheadAttention(8, 2),
        randn(4, 3, 8), randn(5, 3, 8), randn(5, 3, 8, seed=1), randn(6, 4, 5), randn(3, 5), call=call_attention),
    "attention_sizes": case(
        lambda fw, nn: nn.MultiheadAttention(8, 2, kdim=5, vdim=3, batch_first=True),
        randn(3, 4, 8), randn(3, 6, 5), randn(3, 6, 3), np.eye(4, 6, 1, dtype=bool), padding(3, 6),
        call=call_attention),
    "attention_unbatched": case(
        lambda fw, nn: nn.MultiheadAttention(8, 4, bias=False), randn(4, 8), randn(5, 8), randn(5, 8, seed=1), None,
        padding(2, 5)[1], call=lambda *args: [x[None] if x.dim() == 3 else x for x in call_attention(*args)]),
    "encoder_layer": case(
        lambda fw, nn: nn.TransformerEncoderLayer(8, 2, 12, 0.0), randn(5, 3, 8), None, call=call_encoder),
    "encoder": case(
        lambda fw, nn: nn.TransformerEncoder(pre_norm(nn, nn.TransformerEncoderLayer), 2, nn.LayerNorm(8), False),
        randn(3, 5, 8), padding(3, 5), call=call_encoder),
    "decoder_layer": case(
        lambda fw, nn: nn.TransformerDecoderLayer(8, 2, 12, 0.0), randn(5, 3, 8), randn(4, 3, 8), None,
        call=call_decoder),
    "decoder": case(
        lambda fw, nn: nn.TransformerDecoder(pre_norm(nn, nn.TransformerDecoderLayer), 2, nn.LayerNorm(8)),
        randn(3, 5, 8), randn(3, 4, 8), padding(3, 4), call=call_decoder),
}
# fmt: on


def trained_module(fw, name):
    """With values in which no two parameters are alike."""
    module = MODULES[name][0](fw, fw.nn)
    with fw.no_grad():
        for seed, tensor in enumerate(module.state_dict().values()):
            shift = rand(*tensor.shape, seed=seed) if tensor.is_floating_point() else np.array(3)
            tensor.copy_(fw.from_numpy(np.asarray(shift - 0.5 if tensor.dim() > 1 else shift)))
    return module


def outputs_of(fw, module, name):
    _, inputs, call = MODULES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch reports on the paths that it takes
        return flatten(call(fw, module, *tensors(fw, inputs)))


@pytest.fixture(scope="module")
def module_replies(tmp_path_factory):
    requests = {
        name: {"state": trained_module(sorus, name).state_dict(), "inputs": tensors(sorus, inputs)}
        for name, (_, inputs, _) in MODULES.items()
    }
    return ask_peer("modules", requests, tmp_path_factory.mktemp("modules"))


@pytest.mark.parametrize("name", MODULES)
def test_a_model_saved_in_python_trains_in_cpp_as_in_pytorch(name, module_replies):
    reply, module = reply_of(module_replies, name), trained_module(torch, name)
    outputs = outputs_of(torch, module, name)
    if outputs[0].requires_grad:
        outputs[0].sin().sum().backward()
    assert_same(reply["outputs"], outputs, tol=1e-4)
    assert_same_dict(reply["grads"], {key: value.grad for key, value in module.named_parameters()})
    assert_same_dict(reply["state"], module.state_dict())


@pytest.mark.parametrize("name", MODULES)
def test_a_model_saved_in_cpp_evaluates_alike_in_python_and_pytorch(name, module_replies):
    reply, expected = reply_of(module_replies, name), None
    for fw in (torch, sorus):
        module = MODULES[name][0](fw, fw.nn).eval()
        module.load_state_dict(convert(reply["initial_state"], fw))
        outputs = outputs_of(fw, module, name)
        expected = expected or outputs
        assert_same(reply["initial_outputs"] if fw is torch else outputs, expected, tol=1e-4)


@pytest.mark.parametrize("name", MODULES)
def test_cpp_modules_start_with_pytorchs_distributions(name, module_replies):
    torch.manual_seed(0)
    theirs = MODULES[name][0](torch, torch.nn).state_dict()
    for key, value in reply_of(module_replies, name)["initial_state"].items():
        ours, expected = value.numpy(), theirs[key].numpy()
        if expected.size > 1 and expected.std() == 0 or expected.size == 1:
            np.testing.assert_array_equal(ours, expected, err_msg=key)
        elif expected.size >= 40:
            assert 0.7 < ours.std() / expected.std() < 1.4, key


OPTIMIZERS = {
    "sgd": ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    "sgd_dampened": ("SGD", {"momentum": 0.8, "dampening": 0.3, "maximize": True}),
    "adam": ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    "adam_decoupled": ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    "adamw": ("AdamW", {"eps": 0.1, "weight_decay": 0.3}),
    "rmsprop": ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True}),
    "adagrad": ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    "adadelta": ("Adadelta", {"rho": 0.8, "weight_decay": 0.1}),
    "adamax": ("Adamax", {"betas": (0.8, 0.9), "maximize": True}),
    "nadam": ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1}),
    "radam": ("RAdam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
}
SHAPES = [(3, 4), (5,), (2, 2)]


def gradients(fw, step):
    """The last parameter gets its first gradient late."""
    return tensors(fw, [randn(*shape, seed=step) if shape != SHAPES[-1] or step > 3 else None for shape in SHAPES])


def make_optimizer(fw, name, params):
    kind, options = OPTIMIZERS[name]
    return getattr(fw.optim, kind)([{"params": params[:1]}, {"params": params[1:], "lr": 0.2}], lr=0.05, **options)


def take_steps(fw, optimizer, params, steps):
    for step in steps:
        for param, grad in zip(params, gradients(fw, step)):
            param.grad = grad
        optimizer.step()


def start_training(fw, name, steps):
    params = tensors(fw, [randn(*shape) for shape in SHAPES], grad=True)
    optimizer = make_optimizer(fw, name, params)
    take_steps(fw, optimizer, params, steps)
    return params, optimizer


@pytest.mark.parametrize("fw", [sorus, torch], ids=["sorus", "torch"])
def test_training_moves_to_cpp_and_back(fw, tmp_path):
    requests = {}
    for name, (kind, _) in OPTIMIZERS.items():
        params, optimizer = start_training(fw, name, [1, 2])
        request = {"kind": kind, "params": params, "state": optimizer.state_dict()}
        requests[name] = convert(request, sorus) | {"grads": [gradients(sorus, step) for step in (3, 4, 5)]}
    replies = ask_peer("optimizers", requests, tmp_path)
    for name, (kind, _) in OPTIMIZERS.items():
        reply = convert(reply_of(replies, name), fw)
        optimizer = make_optimizer(fw, name, reply["params"])
        optimizer.load_state_dict(reply["state"])
        take_steps(fw, optimizer, reply["params"], [6, 7])
        assert_same(reply["params"], start_training(torch, name, range(1, 8))[0])

        defaults = getattr(torch.optim, kind)([torch.zeros(1)]).state_dict()["param_groups"][0]
        assert reply["defaults"]["param_groups"][0].items() <= defaults.items()


SCHEDULERS = {
    "lambda": lambda s, sgd: [s.LambdaLR(sgd, lambda epoch: 1 / (epoch + 2))],
    "step": lambda s, sgd: [s.StepLR(sgd, 3)],
    "multi_step": lambda s, sgd: [s.MultiStepLR(sgd, [2, 5, 5], 0.5)],
    "constant": lambda s, sgd: [s.ConstantLR(sgd)],
    "polynomial": lambda s, sgd: [s.PolynomialLR(sgd, 8, 2)],
    "cosine": lambda s, sgd: [s.CosineAnnealingLR(sgd, 7, 0.01)],
    "restarts": lambda s, sgd: [s.CosineAnnealingWarmRestarts(sgd, 2, 2, 0.01)],
    "one_cycle": lambda s, sgd: [s.OneCycleLR(sgd, 1, 14)],
    "one_cycle_linear": lambda s, sgd: [s.OneCycleLR(sgd, 1, 14, anneal_strategy="linear")],
    "sequential": lambda s, sgd: [s.SequentialLR(sgd, [s.LinearLR(sgd, 0.1), s.CosineAnnealingLR(sgd, 8)], [4])],
    "chained": lambda s, sgd: [s.LinearLR(sgd), s.ExponentialLR(sgd, 0.9)],
    "plateau": lambda s, sgd: [s.ReduceLROnPlateau(sgd, patience=1, threshold=0.05, cooldown=1, min_lr=0.004)],
}


def test_cpp_schedulers_give_pytorchs_rates(tmp_path):
    metrics = [5.0, 4.0, 3.9, 3.85, 4.5, 4.5, 2.0, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5]
    replies = ask_peer("schedulers", dict.fromkeys(SCHEDULERS, metrics), tmp_path)
    for name, make in SCHEDULERS.items():
        sgd = torch.optim.SGD([{"params": torch.zeros(1), "lr": lr} for lr in (0.5, 0.2)], momentum=0.5)
        schedulers, expected = make(torch.optim.lr_scheduler, sgd), []
        for metric in metrics:
            first, second = sgd.param_groups
            expected.append([first["lr"], second["lr"], second["momentum"]])
            sgd.step()
            for scheduler in schedulers:
                scheduler.step(*[metric] * (name == "plateau"))
        np.testing.assert_allclose(reply_of(replies, name), expected, rtol=1e-9, atol=1e-15, err_msg=name)


def test_every_kind_of_value_passes_through_cpp(tmp_path):
    value = {"a": [1, (2.5, None), {3: "é\0"}, -(2**70), float("inf"), True]}
    assert ask_peer("echo", value, tmp_path) == value

"""The examples that run published models, on tiny models with random weights."""

import random
import re
import runpy
import signal
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers
from programs import ROOT, find_program

import sorus

WORDS = ["[PAD]", *(f"w{i}" for i in range(1, 50))]


def save_tokenizer(folder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture
def run_example(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    handler = signal.getsignal(signal.SIGINT)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    yield run
    signal.signal(signal.SIGINT, handler)


def test_gpt2_writes_what_transformers_does(tmp_path, run_example):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 32, "n_embd": 24, "n_layer": 2, "n_head": 3}
    config = transformers.GPT2Config(**sizes, bos_token_id=50, eos_token_id=50, initializer_range=0.5)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    expected = model.generate(torch.tensor([[3, 14, 15]]), max_new_tokens=29, do_sample=False)[0].tolist()
    assert len(set(expected)) > 8

    text = run_example("gpt2.py", "w3 w14 w15 ", "--model", tmp_path, "--tokens", 29)
    assert text.split() == [WORDS[token] for token in expected]
    with pytest.raises(SystemExit):
        run_example("gpt2.py", "w3 w14 w15", "--model", tmp_path, "--tokens", 30)


@pytest.fixture
def tiny_gpt2(tmp_path, monkeypatch):
    """Fills the current folder with a model and a text."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=50, eos_token_id=50, initializer_range=0.2)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    (tmp_path / "text").write_text(" ".join(random.Random(0).choices(WORDS[1:], k=100)))
    return model


# The weights, their gradients and AdamW's state take 1.6 MiB, so this budget makes them swap.
TRAINING = "--model . --length 16 --batch 2 --accumulate 3 --lr 1e-3 --clip 0.25 --memory 768KiB".split()


@pytest.fixture
def finetune(tiny_gpt2, run_example):
    def run(*arguments, text="text"):
        output = run_example("finetune_gpt2.py", text, *TRAINING, *arguments)
        return [float(loss) for loss in re.findall(r"loss (\S+)", output)]

    return run


def add_adapters(model, rank):
    """Gives a model of transformers the adapters that the example starts from, and returns their weights."""
    import gpt2

    start = gpt2.load_model(gpt2.find_model("."))
    sorus.manual_seed(0)
    gpt2.add_lora(start, rank)
    weights = []
    for name, layer in model.requires_grad_(False).transformer.named_modules():
        if isinstance(layer, transformers.Conv1D):
            down = torch.tensor(start.get_submodule(name).down.weight.tolist(), requires_grad=True)
            up = torch.zeros(layer.nf, rank, requires_grad=True)
            layer.register_forward_hook(lambda _, x, y, down=down, up=up: y + x[0] @ down.T @ up.T)
            weights += [down, up]
    return weights


@pytest.mark.parametrize("rank", [0, 4])
def test_finetuning_gpt2_trains_as_transformers_does(tiny_gpt2, finetune, run_example, tmp_path, rank):
    weights = add_adapters(tiny_gpt2, rank) if rank else list(tiny_gpt2.parameters())
    optimizer = torch.optim.AdamW(weights, lr=1e-3)
    tokens = torch.tensor([WORDS.index(word) for word in (tmp_path / "text").read_text().split()])
    expected = []
    for number in range(1, 5):
        batch = tokens.unfold(0, 17, 1)[random.Random(f"0 {number}").choices(range(100 - 16), k=6)]
        loss = torch.nn.functional.cross_entropy(tiny_gpt2(batch[:, :-1]).logits.mT, batch[:, 1:])
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(weights, 0.25) > 0.25
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())

    unbroken = finetune("--lora", rank, "--steps", 4, "--checkpoint", "unbroken")
    assert unbroken == pytest.approx(expected, abs=1e-4)
    assert finetune("--lora", rank, "--steps", 2) + finetune("--lora", rank, "--steps", 4) == unbroken
    saved = sorus.load("checkpoint.safetensors")
    assert sum(weight.numel() for weight in saved["weights"].values()) == sum(map(torch.numel, weights))
    assert len(saved["optimizer"]["state"]) == len(weights)

    written = tiny_gpt2.generate(torch.tensor([[3, 14, 15]]), max_new_tokens=20, do_sample=False)[0]
    arguments = ["gpt2.py", "w3 w14 w15 ", "--tokens", 20]
    text = run_example(*arguments, "--checkpoint", "checkpoint.safetensors")
    assert text.split() == [WORDS[token] for token in written]
    assert text != run_example(*arguments, "--model", ".")


def test_ctrl_c_leaves_a_checkpoint_of_the_last_step(finetune):
    program = [sys.executable, ROOT / "examples/finetune_gpt2.py", "text", *TRAINING]
    endless = ["--steps", "100000", "--save-every", "100000"]
    with subprocess.Popen([*program, *endless], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.readline() + process.stdout.readline()
        process.send_signal(signal.SIGINT)
        output += process.stdout.read()
    assert process.returncode == 130
    steps = output.count("loss") + 1
    assert finetune("--steps", steps) == finetune("--steps", steps, "--checkpoint", "unbroken")[-1:]


def test_finetuning_gpt2_reports_bad_input_in_one_line(finetune, tmp_path):
    (tmp_path / "short").write_text("w1 w2")
    (tmp_path / "other").write_text("w1 " * 100)
    finetune("--steps", 1, "--checkpoint", "made")
    for text, arguments, message in [
        ("none", [], "none does not exist"),
        ("short", [], "short has 2 tokens"),
        ("model.safetensors", [], "is not UTF-8"),
        ("text", ["--length", 33], "exceeds the model's 32"),
        ("text", ["--batch", 0], "--batch must be positive"),
        ("text", ["--memory", "lots"], "'lots' is not a size"),
        ("text", ["--memory", "1KiB"], "smallest memory_budget"),
        ("text", ["--swap-dir", "nowhere"], "nowhere"),
        ("text", ["--lr", 1e30], "try a lower --lr"),
        ("text", ["--checkpoint", "nowhere/file"], "cannot write"),
        ("text", ["--checkpoint", "model.safetensors"], "is not a checkpoint"),
        ("text", ["--checkpoint", "made", "--lora", 4], "made with lora 0, not 4"),
        ("other", ["--checkpoint", "made"], "made with text checksum"),
    ]:
        with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
            finetune(*arguments, text=text)
    assert not (tmp_path / "checkpoint.safetensors").exists()


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.types = torch.nn.Embedding(50, 16), torch.nn.Embedding(2, 16)
        self.norm = torch.nn.LayerNorm(16)

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.words(input_ids) + self.types(token_type_ids)
        mask = attention_mask[:, None, :].bool()
        return self.norm(x + torch.nn.functional.scaled_dot_product_attention(x, x, x, mask))


@pytest.fixture
def encoder(tmp_path):
    torch.manual_seed(0)
    model, names = Encoder().eval(), ["input_ids", "attention_mask", "token_type_ids"]
    (tmp_path / "onnx").mkdir()
    example = tuple(torch.ones(2, 5, dtype=torch.long) for _ in names)
    axes = dict.fromkeys(names, {0: "batch", 1: "length"})
    torch.onnx.export(model, example, tmp_path / "onnx/model.onnx", input_names=names, dynamic_axes=axes, dynamo=False)
    return model


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_sentences_are_ranked_as_pytorch_would_without_padding(tmp_path, encoder, run_example):
    save_tokenizer(tmp_path)
    sentences = ["w1 w2 w3", "w7", "w1 w2 w9 w4 w5", "w3 w2"]

    def embed(sentence):
        ids = torch.tensor([[WORDS.index(word) for word in sentence.split()]])
        return encoder(ids, torch.ones_like(ids), torch.zeros_like(ids))[0].mean(0)

    expected = {other: torch.cosine_similarity(embed(sentences[0]), embed(other), 0).item() for other in sentences[1:]}
    lines = run_example("sentence_embeddings.py", *sentences, "--model", tmp_path).splitlines()
    found = {sentence: float(number) for number, sentence in (line.split(maxsplit=1) for line in lines)}
    assert found == pytest.approx(expected, abs=1e-3)
    assert list(found) == sorted(expected, key=expected.get, reverse=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_cpp_server_answers_from_several_threads(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(288, 5))
    torch.onnx.export(model, (torch.ones(1, 3, 8, 8),), tmp_path / "model.onnx", dynamo=False)

    def serve(*arguments):
        return subprocess.run([find_program("serve"), *arguments], capture_output=True, text=True, timeout=60)

    done = serve(tmp_path / "model.onnx", "4", "500")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("500 requests on 4 threads")
    missing = serve(tmp_path / "none.onnx")
    assert missing.returncode == 1 and "none.onnx" in missing.stderr

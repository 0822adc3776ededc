"""The examples that run published models, on tiny models with random weights."""

import runpy
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers
from programs import ROOT, find_program

WORDS = ["[PAD]", *(f"w{i}" for i in range(1, 50))]


def save_tokenizer(folder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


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

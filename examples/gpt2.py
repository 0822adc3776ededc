"""Generates text with GPT-2, from its published weights.

pip install huggingface_hub tokenizers
python examples/gpt2.py "The best way to learn a language is"
python examples/gpt2.py "You may" --checkpoint checkpoint.safetensors  # made by finetune_gpt2.py
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import sorus
from sorus import Tensor, nn
from sorus.nn import functional as F

PUBLISHED = "openai-community/gpt2"


class Past(NamedTuple):
    """A layer's cache of keys and values, where the new tokens go in it, and which positions each of them sees."""

    cache: Tensor
    positions: Tensor
    visible: Tensor


class Projection(nn.Module):
    """A linear layer whose weight is (in, out), as in the published files."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(sorus.empty(inputs, outputs))
        self.bias = nn.Parameter(sorus.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.t(), self.bias)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn = Projection(width, 3 * width)
        self.c_proj = Projection(width, width)

    def forward(self, x: Tensor, past: Past | None) -> Tensor:
        projected = self.c_attn(x).unflatten(-1, (3, self.heads, -1)).movedim(-3, 0).transpose(-3, -2)
        if past is None:
            query, key, value = projected.unbind()
            mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            past.cache.index_copy_(2, past.positions, projected[1:])
            mixed = F.scaled_dot_product_attention(projected[0], past.cache[0], past.cache[1], attn_mask=past.visible)
        return self.c_proj(mixed.transpose(-3, -2).flatten(-2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = nn.ModuleDict({"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)})

    def forward(self, x: Tensor, past: Past | None = None) -> Tensor:
        x = x + self.attn(self.ln_1(x), past)
        return x + self.mlp["c_proj"](F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    """The parts have the names that they have in the published files."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, self.heads, eps = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.end_of_text = config["eos_token_id"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(Block(width, self.heads, eps) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, eps)

    def make_cache(self, length: int) -> Tensor:
        """Room for each layer's keys and values."""
        return self.wte.weight.new_zeros(len(self.h), 2, self.heads, length, self.wte.embedding_dim // self.heads)

    def forward(self, tokens: Tensor, positions: Tensor, cache: Tensor) -> Tensor:
        """Adds the tokens to the cache, and returns the logits of the one after them.

        Positions are a tensor and the cache keeps its size, so one compiled plan serves for every new token.
        """
        visible = sorus.arange(cache.size(3)) <= positions[:, None]
        x = self.wte(tokens) + self.wpe(positions)
        for block, layer_cache in zip(self.h, cache):
            x = block(x, Past(layer_cache, positions, visible))
        return F.linear(self.ln_f(x[-1]), self.wte.weight)

    def all_logits(self, tokens: Tensor) -> Tensor:
        """The logits of the token after each of a batch's, for training."""
        x = self.wte(tokens) + self.wpe(sorus.arange(tokens.size(-1)))
        for block in self.h:
            x = block(x)
        return F.linear(self.ln_f(x), self.wte.weight)


class LoRA(nn.Module):
    """A frozen projection plus a trained one of low rank, which starts at zero."""

    def __init__(self, frozen: Projection, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.weight.size(0), rank, bias=False)
        self.up = nn.Linear(rank, frozen.weight.size(1), bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))


def add_lora(model: GPT2, rank: int) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Projection):
                setattr(parent, name, LoRA(child, rank))


def find_model(name: str) -> Path:
    """The folder of that name, or else a download from the Hugging Face Hub."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        for file in ("config.json", "tokenizer.json", "model.safetensors"):
            folder = Path(hf_hub_download(name, file)).parent
    return folder


def load_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))


def load_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = sorus.load(path)
    if not isinstance(checkpoint, dict) or checkpoint.keys() != {"options", "step", "weights", "optimizer"}:
        raise ValueError(f"{path} is not a checkpoint of finetune_gpt2.py")
    return checkpoint


def load_model(folder: Path) -> GPT2:
    with sorus.device("meta"):
        model = GPT2(json.loads((folder / "config.json").read_text()))
    published = sorus.load(folder / "model.safetensors")
    published = {name.removeprefix("transformer."): tensor for name, tensor in published.items()}
    model.load_state_dict({name: published[name] for name in model.state_dict()}, assign=True)
    return model.float().eval().requires_grad_(False)


def generate(model: GPT2, prompt: list[int], count: int, temperature: float = 0.0) -> Iterator[int]:
    """Yields up to `count` tokens. A temperature of 0 takes the likeliest each time."""
    cache = model.make_cache(len(prompt) + count)
    step = sorus.compile(model, fullgraph=True)
    logits = model(sorus.tensor(prompt), sorus.arange(len(prompt)), cache)
    for position in range(len(prompt), len(prompt) + count):
        token = sorus.multinomial((logits / temperature).softmax(0), 1) if temperature else logits.argmax(0, True)
        yield int(token)
        if token == model.end_of_text:
            return
        logits = step(token, sorus.tensor([position]), cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", help=f"a folder or a Hugging Face name (default: the checkpoint's, or {PUBLISHED})")
    parser.add_argument("--checkpoint", type=Path, help="a file that finetune_gpt2.py wrote")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate (default: 50)")
    parser.add_argument("--temperature", type=float, default=0.0, help="above 0, sample (default: greedy)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bits", type=int, choices=(16, 8, 4), help="quantize the weights (default: float32)")
    args = parser.parse_args()
    if args.tokens < 1 or not args.temperature >= 0:
        parser.error("--tokens must be positive, and --temperature at least 0")

    try:
        checkpoint = load_checkpoint(args.checkpoint) if args.checkpoint else None
        folder = find_model(args.model or (checkpoint["options"]["model"] if checkpoint else PUBLISHED))
        model, tokenizer = load_model(folder), load_tokenizer(folder)
        if checkpoint:
            if rank := checkpoint["options"]["lora"]:
                add_lora(model, rank)
            model.requires_grad_(False).load_state_dict(model.state_dict() | checkpoint["weights"], assign=True)
        if args.bits:
            sorus.quantize(model, args.bits)
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    prompt = tokenizer.encode(args.prompt).ids or [model.end_of_text]
    if len(prompt) + args.tokens > (limit := model.wpe.num_embeddings):
        parser.error(f"the prompt's {len(prompt)} tokens and {args.tokens} more exceed the model's {limit}")

    sorus.manual_seed(args.seed)
    print(args.prompt, end="", flush=True)
    text, count, start = DecodeStream(skip_special_tokens=True), 0, time.perf_counter()
    for token in generate(model, prompt, args.tokens, args.temperature):
        print(text.step(tokenizer, token) or "", end="", flush=True)
        count += 1
    print(flush=True)
    print(f"{count / (time.perf_counter() - start):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()

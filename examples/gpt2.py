"""Generates text with GPT-2, from its published weights.

pip install huggingface_hub tokenizers
python examples/gpt2.py "The best way to learn a language is"
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sorus
from sorus import Tensor, nn
from sorus.nn import functional as F


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, positions: Tensor, visible: Tensor, cache: Tensor) -> Tensor:
        projected = self.c_attn(x).unflatten(-1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        cache.index_copy_(2, positions, projected[1:])
        mixed = F.scaled_dot_product_attention(projected[0], cache[0], cache[1], attn_mask=visible)
        return self.c_proj(mixed.transpose(0, 1).flatten(1))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor, positions: Tensor, visible: Tensor, cache: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x), positions, visible, cache)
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
        return sorus.zeros(len(self.h), 2, self.heads, length, self.wte.embedding_dim // self.heads)

    def forward(self, tokens: Tensor, positions: Tensor, cache: Tensor) -> Tensor:
        """Adds the tokens to the cache, and returns the logits of the one after them.

        Positions are a tensor and the cache keeps its size, so one compiled plan serves for every new token.
        """
        visible = sorus.arange(cache.size(3)) <= positions[:, None]
        x = self.wte(tokens) + self.wpe(positions)
        for block, layer_cache in zip(self.h, cache):
            x = block(x, positions, visible, layer_cache)
        return F.linear(self.ln_f(x[-1]), self.wte.weight)


def load_model(folder: Path) -> GPT2:
    with sorus.device("meta"):
        model = GPT2(json.loads((folder / "config.json").read_text()))
    published = sorus.load(folder / "model.safetensors")
    published = {name.removeprefix("transformer."): tensor for name, tensor in published.items()}
    # The files hold a projection's weight as (in, out).
    transposed = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    state = {name: published[name].t() if name in transposed else published[name] for name in model.state_dict()}
    model.load_state_dict(state, assign=True)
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
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate (default: 50)")
    parser.add_argument("--temperature", type=float, default=0.0, help="above 0, sample (default: greedy)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.tokens < 1 or not args.temperature >= 0:
        parser.error("--tokens must be positive, and --temperature at least 0")

    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    folder = Path(args.model)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            folder = Path(hf_hub_download(args.model, name)).parent
    model, tokenizer = load_model(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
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

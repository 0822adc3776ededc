"""Fine-tunes the published GPT-2 on a text file, in 1 GiB of memory.

pip install huggingface_hub tokenizers
python examples/finetune_gpt2.py LICENSE
python examples/gpt2.py "You may" --checkpoint checkpoint.safetensors

Ctrl-C finishes the step and saves. The same command goes on from the checkpoint.
"""

import argparse
import math
import os
import random
import resource
import signal
import sys
import threading
import time
import zlib
from array import array
from datetime import timedelta
from pathlib import Path
from typing import Any

from gpt2 import PUBLISHED, add_lora, find_model, load_checkpoint, load_model, load_tokenizer
from tokenizers import Tokenizer

import sorus
from sorus import Tensor, nn, optim
from sorus.nn import functional as F


def read_tokens(path: Path, tokenizer: Tokenizer) -> "array[int]":
    """Encodes some lines at a time, since the tokenizer needs over 100 times the memory of its text."""
    tokens = array("i")
    try:
        with path.open(encoding="utf-8") as file:
            while lines := file.readlines(50_000):
                tokens.extend(tokenizer.encode("".join(lines)).ids)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    return tokens


def draw_batches(tokens: "array[int]", number: int, args: argparse.Namespace) -> Tensor:
    """A step's passages, shaped (accumulate, batch, length + 1). They depend on its number and on no earlier step."""
    choose = random.Random(f"{args.seed} {number}")
    starts = choose.choices(range(len(tokens) - args.length), k=args.accumulate * args.batch)
    passages = [tokens[start : start + args.length + 1].tolist() for start in starts]
    return sorus.tensor(passages).unflatten(0, (args.accumulate, args.batch))


def resume(args: argparse.Namespace, options: dict[str, Any], model: nn.Module, optimizer: optim.Optimizer) -> int:
    """Returns the number of steps done."""
    checkpoint = load_checkpoint(args.checkpoint)
    for name, value in options.items():
        if (saved := checkpoint["options"].get(name)) != value:
            raise ValueError(f"{args.checkpoint} was made with {name} {saved}, not {value}; name another --checkpoint")
    with sorus.memory.load_to_swap(args.swap_dir):
        model.load_state_dict(checkpoint["weights"], strict=not args.lora)
        optimizer.load_state_dict(checkpoint["optimizer"])
    print(f"resuming from {args.checkpoint} after step {checkpoint['step']}")
    return checkpoint["step"]


def finetune(args: argparse.Namespace) -> None:
    folder = find_model(args.model)
    tokens = read_tokens(args.text, load_tokenizer(folder))
    if len(tokens) <= args.length:
        raise ValueError(f"{args.text} has {len(tokens)} tokens, but --length {args.length} needs {args.length + 1}")
    with sorus.memory.load_to_swap(args.swap_dir):  # the published tensors are unaligned, so they cannot be mapped
        model = load_model(folder)
    if args.length > (limit := model.wpe.num_embeddings):
        raise ValueError(f"--length {args.length} exceeds the model's {limit} positions")
    sorus.manual_seed(args.seed)
    if args.lora:
        add_lora(model, args.lora)
    else:
        model.requires_grad_(True)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizer = optim.AdamW(trained.values(), lr=args.lr)

    # One function serves with and without the update, so that all its plans share the budget.
    @sorus.compile(fullgraph=True, memory_budget=args.memory, swap_dir=args.swap_dir)
    def step(x: Tensor, y: Tensor, updates: bool) -> Tensor:
        loss = F.cross_entropy(model.all_logits(x).flatten(0, 1), y.flatten()) / args.accumulate
        loss.backward()
        if updates:
            nn.utils.clip_grad_norm_(trained.values(), args.clip)
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    # What the losses depend on, and so what a resumed run must share with its checkpoint.
    options = {name: getattr(args, name) for name in ("lora", "length", "batch", "accumulate", "lr", "clip", "seed")}
    options["model"] = str(folder.resolve()) if Path(args.model).is_dir() else args.model
    options["text checksum"] = zlib.crc32(tokens)
    done = resume(args, options, model, optimizer) if args.checkpoint.exists() else 0
    print(f"training {sum(weight.numel() for weight in trained.values()):,} weights on {len(tokens):,} tokens")

    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print("\nstopping after this step; Ctrl-C again quits without saving", file=sys.stderr)

    signal.signal(signal.SIGINT, interrupt)
    for number in range(done + 1, args.steps + 1):
        start, loss = time.perf_counter(), 0.0
        for index, batch in enumerate(draw_batches(tokens, number, args), 1):
            loss += step(batch[:, :-1], batch[:, 1:], index == args.accumulate).item()
        seconds = time.perf_counter() - start
        if not math.isfinite(loss):
            raise ValueError(f"the loss of step {number} is {loss}; try a lower --lr")
        speed = args.accumulate * args.batch * args.length / seconds
        left = timedelta(seconds=round(seconds * (args.steps - number)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        progress = f"step {number}/{args.steps}  loss {loss:.5f}  {speed:.0f} tokens/s  {left} left  peak {peak} MiB"
        print(progress, flush=True)
        if interrupted.is_set() or number % args.save_every == 0 or number == args.steps:
            state = {"options": options, "step": number, "weights": trained, "optimizer": optimizer.state_dict()}
            sorus.save(state, args.checkpoint)
            print(f"saved {args.checkpoint}", flush=True)
            if interrupted.is_set():
                sys.exit(130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 file")
    add("--model", default=PUBLISHED, help="a folder or a Hugging Face name (default: %(default)s)")
    add("--checkpoint", type=Path, default="checkpoint.safetensors", help="resumed if it exists (default: %(default)s)")
    add("--memory", default="1GiB", help="the budget for all tensors (default: %(default)s)")
    add("--swap-dir", type=Path, help="a folder on a disk, for what does not fit")
    add("--lora", type=int, default=0, metavar="RANK", help="freeze the model and train adapters, of rank 8 say")
    add("--steps", type=int, default=100, help="updates in all, with those of the checkpoint (default: %(default)s)")
    add("--length", type=int, default=256, help="tokens in a passage (default: %(default)s)")
    add("--batch", type=int, default=4, help="passages in a batch (default: %(default)s)")
    add("--accumulate", type=int, default=2, help="batches in a step (default: %(default)s)")
    add("--lr", type=float, help="AdamW's learning rate (default: 5e-5, or 5e-4 with --lora)")
    add("--clip", type=float, default=1.0, help="the largest norm of the gradient (default: %(default)s)")
    add("--save-every", type=int, default=25, metavar="STEPS", help="(default: %(default)s)")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.lr is None:
        args.lr = 5e-4 if args.lora else 5e-5
    try:
        for name in ("steps", "length", "batch", "accumulate", "lr", "clip", "save_every"):
            if not getattr(args, name) > 0:
                raise ValueError(f"--{name.replace('_', '-')} must be positive")
        if args.lora < 0:
            raise ValueError("--lora must not be negative")
        if not args.text.exists():
            raise ValueError(f"{args.text} does not exist")
        if not os.access(args.checkpoint.parent, os.W_OK):
            raise ValueError(f"cannot write to the folder of {args.checkpoint}")
        finetune(args)
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

"""Measures how fast GPT-2 generates with weights of each width, and what that does to its predictions."""

import argparse
import math
import statistics
import sys
import time
from pathlib import Path

from compare import processor

import sorus

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import gpt2  # noqa: E402

FORMS = {
    "float32": lambda model: model,
    "`model.bfloat16()`": lambda model: model.bfloat16(),
    "`model.half()`": lambda model: model.half(),
    **{f"`quantize(model, {bits})`": lambda model, bits=bits: sorus.quantize(model, bits) for bits in (16, 8, 4)},
}
PROMPT, GENERATED, PASSAGE = 32, 96, 512


def seconds_per_token(model, tokens):
    """Each step takes the text's next token, so that none stops early."""
    cache, step, times = model.make_cache(PROMPT + GENERATED), sorus.compile(model, fullgraph=True), []
    model(tokens[:PROMPT], sorus.arange(PROMPT), cache)
    for position in range(PROMPT, PROMPT + GENERATED):
        start = time.perf_counter()
        int(step(tokens[position : position + 1], sorus.tensor([position]), cache).argmax())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def predictions(model, passages):
    return [model.all_logits(passage[None, :-1])[0].float().log_softmax(-1) for passage in passages]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--model", default=gpt2.PUBLISHED, help="a folder or a Hugging Face name")
    parser.add_argument("--passages", type=int, default=8, help=f"of {PASSAGE} tokens, for perplexity (default: 8)")
    parser.add_argument("--rounds", type=int, default=3, help="timings, of which the best counts (default: 3)")
    args = parser.parse_args()
    folder = gpt2.find_model(args.model)
    tokens = sorus.tensor(gpt2.load_tokenizer(folder).encode(" ".join(args.text.read_text("utf-8").split())).ids)
    if len(tokens) < PASSAGE:
        parser.error(f"the text has only {len(tokens)} tokens")
    passages = tokens.unfold(0, PASSAGE, PASSAGE)[: args.passages]
    models = {name: convert(gpt2.load_model(folder)) for name, convert in FORMS.items()}
    rounds = [[seconds_per_token(model, tokens) for model in models.values()] for _ in range(args.rounds)]
    seconds = dict(zip(models, map(min, zip(*rounds))))

    print(f"{processor()}, {sorus.cpu_instruction_set()}, {sorus.get_num_threads()} threads\n")
    print("| Weights | Tokens a second | Speed-up | Perplexity | Change | KL divergence |\n|---|--:|--:|--:|--:|--:|")
    exact, perplexities = predictions(models["float32"], passages), {}
    for name, model in models.items():
        found = exact if name == "float32" else predictions(model, passages)
        losses = [sorus.nn.functional.nll_loss(each, passage[1:]).item() for each, passage in zip(found, passages)]
        divergence = statistics.mean((p.exp() * (p - q)).sum(1).mean().item() for p, q in zip(exact, found))
        perplexities[name] = math.exp(statistics.mean(losses))
        speed = f"{1 / seconds[name]:.0f} | {seconds['float32'] / seconds[name]:.2f}x"
        quality = f"{perplexities[name]:.2f} | {perplexities[name] / perplexities['float32'] - 1:+.2%}"
        print(f"| {name} | {speed} | {quality} | {divergence:.5f} |", flush=True)


if __name__ == "__main__":
    main()

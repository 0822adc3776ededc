"""Ranks sentences by how close their meaning is to the first one's, with a published ONNX model.

pip install huggingface_hub tokenizers
python examples/sentence_embeddings.py "A cat sleeps." "The kitten is napping." "Prices rose in May."
"""

import argparse
from pathlib import Path

import sorus
from sorus import Tensor, nn
from sorus.nn import functional as F

MAX_TOKENS = 256  # the longest input that the model was trained for


def embed(model: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
    """For each row, the mean of its tokens' vectors, scaled to length 1."""
    vectors = model(input_ids=ids, attention_mask=mask, token_type_ids=sorus.zeros_like(ids))[0]
    return F.normalize((vectors * mask[..., None]).sum(1), dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument(
        "--model", default="Xenova/all-MiniLM-L6-v2", help="a folder, or a name on the Hugging Face Hub"
    )
    args = parser.parse_args()

    from tokenizers import Tokenizer

    folder = Path(args.model)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        for name in ("onnx/model.onnx", "tokenizer.json"):
            folder = Path(hf_hub_download(args.model, name)).parent
    model = sorus.onnx.load(folder / "onnx" / "model.onnx")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    encoded = tokenizer.encode_batch([args.query, *args.sentences])
    ids, mask = sorus.tensor([row.ids for row in encoded]), sorus.tensor([row.attention_mask for row in encoded])
    with sorus.no_grad():
        embeddings = sorus.compile(embed, fullgraph=True)(model, ids, mask)
    similarities = (embeddings[1:] @ embeddings[0]).tolist()
    for similarity, sentence in sorted(zip(similarities, args.sentences), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()

"""Trains a small convolutional network on Fashion-MNIST and saves its weights. examples/cpp has the same in C++.

The data set is by Zalando Research: https://github.com/zalandoresearch/fashion-mnist (MIT licence).
"""

import argparse
import gzip
import hashlib
import itertools
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np

import sorus
from sorus import nn, optim
from sorus.utils.data import DataLoader, TensorDataset

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
DOWNLOAD_FOLDER = Path.home() / ".cache" / "sorus" / "fashion-mnist"
DOWNLOAD_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
# Of the uncompressed files.
SHA256 = {
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
}
BATCH_SIZE = 128

Step = Callable[[sorus.Tensor, sorus.Tensor], sorus.Tensor]


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def download(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in SHA256.items():
        path = folder / f"{name}.gz"
        if path.exists():
            continue
        print(f"Downloading {DOWNLOAD_URL}{path.name} to {folder}")
        with urllib.request.urlopen(DOWNLOAD_URL + path.name, timeout=60) as response:
            content = response.read()
        if hashlib.sha256(gzip.decompress(content)).hexdigest() != checksum:
            raise ValueError(f"the download of {path.name} has the wrong checksum")
        partial = path.with_suffix(".partial")
        partial.write_bytes(content)
        partial.replace(path)
    return folder


def read_idx(folder: Path, name: str) -> sorus.Tensor:
    """An IDX file of bytes: a type code, the rank, the big-endian sizes, then the values."""
    plain = folder / name
    content = plain.read_bytes() if plain.exists() else gzip.decompress((folder / f"{name}.gz").read_bytes())
    if len(content) < 4 or not content.startswith(b"\0\0\x08"):
        raise ValueError(f"{name} is not an IDX file of bytes")
    sizes = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return sorus.from_numpy(np.frombuffer(content, np.uint8, offset=4 + sizes.nbytes).reshape(sizes).copy())


def read_split(folder: Path, split: str) -> TensorDataset:
    images = read_idx(folder, f"{split}-images-idx3-ubyte")
    labels = read_idx(folder, f"{split}-labels-idx1-ubyte")
    return TensorDataset(images.unsqueeze(1), labels.long())


def standardize(images: sorus.Tensor) -> sorus.Tensor:
    """By the mean and the deviation of the training pixels."""
    return (images.float() - 72.9) / 90.0


def show_progress(epoch: int, done: int, total: int, loss: float, rate: float) -> None:
    """A terminal gets a moving bar, and a log one line for each epoch."""
    if done == total or (sys.stdout.isatty() and done % 10 == 0):
        bar = "#" * (30 * done // total)
        line = f"epoch {epoch} [{bar:<30}] {done}/{total}  loss {loss:.3f}  {rate:.0f} images/s"
        print("\r\033[K" * sys.stdout.isatty() + line, end="\n" if done == total else "", flush=True)


def make_step(model: nn.Module, optimizer: optim.Optimizer) -> Step:
    def step(images: sorus.Tensor, labels: sorus.Tensor) -> sorus.Tensor:
        loss = nn.functional.cross_entropy(model(standardize(images)), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def eager_speed(dataset: TensorDataset) -> float:
    """The images a second without `sorus.compile`, on a model of its own."""
    model = make_model()
    step = make_step(model, optim.AdamW(model.parameters()))
    batches = iter(DataLoader(dataset, batch_size=BATCH_SIZE, shuffle=True))
    step(*next(batches))
    start, seen = time.perf_counter(), 0
    for images, labels in itertools.islice(batches, 100):
        step(images, labels)
        seen += len(labels)
    return seen / (time.perf_counter() - start)


def train(model: nn.Module, dataset: TensorDataset, epochs: int) -> float:
    """Returns the images a second, compiling included."""
    loader = DataLoader(dataset, batch_size=BATCH_SIZE, shuffle=True)
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=epochs * len(loader))
    step = sorus.compile(make_step(model, optimizer))
    model.train()
    print(f"Planned memory: {step.plan(*next(iter(loader)))}")
    start, seen = time.perf_counter(), 0
    for epoch in range(1, epochs + 1):
        loss_sum = 0.0
        for done, (images, labels) in enumerate(loader, 1):
            loss_sum += step(images, labels).item()
            scheduler.step()
            seen += len(labels)
            show_progress(epoch, done, len(loader), loss_sum / done, seen / (time.perf_counter() - start))
    return seen / (time.perf_counter() - start)


@sorus.no_grad()
def accuracy(model: nn.Module, dataset: TensorDataset) -> float:
    model.eval()
    batches = DataLoader(dataset, batch_size=BATCH_SIZE)
    correct = sum((model(standardize(images)).argmax(1) == labels).sum().item() for images, labels in batches)
    return correct / len(dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="the IDX files (default: Debian's, or a download)")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="fashion_mnist.safetensors", metavar="FILE")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        folder = args.data or (DEBIAN_FOLDER if DEBIAN_FOLDER.is_dir() else download(DOWNLOAD_FOLDER))
        train_set, test_set = read_split(folder, "train"), read_split(folder, "t10k")
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"Cannot read Fashion-MNIST: {error}\nInstall dataset-fashion-mnist, or give --data FOLDER.")

    print(f"Fashion-MNIST, by Zalando Research: {len(train_set)} training and {len(test_set)} test images")
    sorus.manual_seed(0)
    eager_rate = eager_speed(train_set)
    model = make_model()
    rate = train(model, train_set, args.epochs)
    print(f"Speed on {sorus.get_num_threads()} threads: {eager_rate:.0f} images/s eager, {rate:.0f} images/s compiled")
    print(f"Test accuracy: {accuracy(model, test_set):.2%}")
    sorus.save(model.state_dict(), args.output)
    print(f"Saved the weights to {args.output}")


if __name__ == "__main__":
    main()

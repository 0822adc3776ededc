"""`sorus run`."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Iterable
from typing import Any

import sorus
from sorus import _C
from sorus._cli import models
from sorus._cli.report import Exit, Failure, Report, blaming, leaves, table, tensor_fields, tensor_type

SUMMARY = "run an ONNX model once"
DESCRIPTION = "Runs an ONNX model once, summarises its outputs, and can write them to files."
EXAMPLES = """  sorus run model.onnx -i image.npy -o scores.npy
  sorus run model.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o outputs/
  sorus run model.onnx -i inputs.safetensors -o outputs.safetensors
  sorus run large.onnx -i ids.npy --memory-budget 256MiB"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the .onnx file")
    models.add_input_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="a .safetensors file for all outputs, a .npy file for the only one, or a folder/ for a .npy file each",
    )
    parser.add_argument("--select", action="append", default=[], metavar="NAME", help="keep only the outputs so named")
    parser.add_argument("--compile", action="store_true", help="compile the model, as bench does")
    models.add_budget_arguments(parser)
    models.add_thread_argument(parser)


def is_folder(path: str) -> bool:
    return path.endswith("/") or os.path.isdir(path)


def check_destination(path: str, count: int) -> None:
    if is_folder(path):
        return
    if not path.endswith((".npy", ".safetensors")):
        raise Failure(Exit.USAGE, f"--output must end in .safetensors, .npy or /, but is '{path}'")
    if path.endswith(".npy") and count != 1:
        advice = "use --select, a .safetensors file or a folder/"
        raise Failure(Exit.USAGE, f"a .npy file holds one tensor, but there are {count} outputs; {advice}")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise Failure(Exit.FILE, f"there is no folder '{os.path.dirname(path)}' for the output")


def file_names(names: Iterable[str]) -> dict[str, str]:
    """The model chooses its names, so none may become a path, a hidden file or an option. They differ in any case."""
    files = {}
    taken = set()
    for name in names:
        stem = unique = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", name)[:100] or "_"
        number = 1
        while unique.lower() in taken:
            number += 1
            unique = f"{stem}_{number}"
        taken.add(unique.lower())
        files[name] = unique + ".npy"
    return files


def write_outputs(outputs: dict[str, sorus.Tensor], path: str) -> dict[str, str]:
    """Returns the file of each."""
    if is_folder(path):
        os.makedirs(path, exist_ok=True)
        files = {name: os.path.join(path, file) for name, file in file_names(outputs).items()}
    else:
        check_destination(path, len(outputs))  # a sequence's length is known only now
        files = dict.fromkeys(outputs, path)
        if path.endswith(".safetensors"):
            sorus.save(outputs, path)
            return files
    for name, tensor in outputs.items():
        _C._save_npy(tensor.float() if tensor.dtype == sorus.bfloat16 else tensor, os.fsencode(files[name]))
    return files


def statistics(tensor: sorus.Tensor) -> dict[str, Any]:
    """Of the finite elements, since JSON has no other numbers."""
    finite = tensor.isfinite()
    values = tensor if finite.all() else tensor[finite]
    found: dict[str, Any] = {"min": None, "max": None, "mean": None, "not_finite": tensor.numel() - values.numel()}
    if values.numel():
        mean = values.mean(dtype=sorus.float64).item()
        found |= {"min": values.min().item(), "max": values.max().item(), "mean": mean if math.isfinite(mean) else None}
    return found


def summary_row(output: dict[str, Any]) -> list[str]:
    numbers = [f"{key} {output[key]:.6g}" for key in ("min", "max", "mean") if output[key] is not None]
    numbers += [f"{output['not_finite']} not finite"] if output["not_finite"] else []
    return [output["name"], tensor_type(output), ", ".join(numbers), f"-> {output['file']}" if output["file"] else ""]


def execute(args: argparse.Namespace) -> Report:
    model = models.load_model(args.model, args, args.threads)
    names = [value.name for value in model.outputs]
    for name in args.select:
        models.check_known(name, names, "output")
    selected = set(args.select or names)
    if args.output is not None:
        check_destination(args.output, len(selected))
    inputs = models.read_inputs(model.inputs, args.input)
    if missing := models.missing_inputs(model.inputs, inputs):
        listed = ", ".join(f"'{value.name}' ({value})" for value in missing)
        raise Failure(Exit.USAGE, f"the model needs {listed}; give each with --input NAME=FILE")

    is_compiled = args.compile or args.memory_budget is not None
    results = models.call(models.compile_model(model, args) if is_compiled else model, inputs)
    outputs: dict[str, sorus.Tensor] = {}
    for name, result in dict(zip(names, results)).items():
        for path, tensor in leaves(result if name in selected else None, name):
            if tensor is not None:
                while path in outputs or (path != name and path in selected):  # a sequence's item meets an output
                    path += "_"
                outputs[path] = tensor.detach()
    with blaming(Exit.FILE):
        files = {} if args.output is None else write_outputs(outputs, args.output)

    fields = [tensor_fields(name, t) | statistics(t) | {"file": files.get(name)} for name, t in outputs.items()]
    return Report({"outputs": fields}, ["Outputs", *table(map(summary_row, fields))])

"""`sorus inspect`."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any

import sorus
from sorus._cli import models
from sorus._cli.report import (
    Exit,
    Failure,
    Report,
    as_failure,
    blaming,
    format_bytes,
    leaves,
    table,
    tensor_fields,
    tensor_type,
)

if TYPE_CHECKING:
    from sorus.onnx import ModelInfo, ValueInfo

SUMMARY = "describe an ONNX model or a file of weights"
DESCRIPTION = """Lists an ONNX model's inputs, outputs and operators, and plans its memory. A model with operators that
Sorus lacks is described too, with exit code 4. For safetensors, PyTorch's and NumPy's files and sharded
checkpoints, it lists the contents without loading the tensors."""
EXAMPLES = """  sorus inspect model.onnx --dim batch=32
  sorus inspect checkpoint.pt
  sorus inspect folder_of_shards/ --json"""

SHOWN_VALUES = 100
SHOWN_CHARACTERS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a model, a file of weights, or the folder of a sharded checkpoint")
    models.add_size_arguments(parser)
    models.add_budget_arguments(parser)
    parser.add_argument("--no-plan", action="store_true", help="do not load the model's weights and plan its memory")


def is_model(path: str) -> bool:
    """ONNX has no magic number, but its writers start with field 1. A safetensors header's length may look the same."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(9)
    return start[4:] != b"\0\0\0\0{" and (start.startswith(b"\x08") or path.lower().endswith(".onnx"))


def execute(args: argparse.Namespace) -> Report:
    if args.no_plan and (args.memory_budget is not None or args.swap_dir is not None):
        raise Failure(Exit.USAGE, "--memory-budget and --swap-dir are for the plan, so they cannot go with --no-plan")
    return inspect_model(args) if is_model(args.file) else inspect_weights(args)


def value_fields(value: ValueInfo) -> dict[str, Any]:
    return {"name": value.name, "type": value.type, "shape": value.shape, "has_default": value.has_default}


def describe_model(info: ModelInfo) -> list[str]:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in info.opsets.items())
    facts = [("producer", info.producer), ("IR version", info.ir_version), ("opsets", opsets)]
    facts += [("weights", f"{info.weight_count:,} elements ({format_bytes(info.weight_bytes)})")]
    facts += [(key, shortened(value)) for key, value in info.metadata.items()]
    ops = sorted(info.op_counts.items(), key=lambda item: -item[1])
    return [
        "ONNX model",
        *table(facts),
        "Inputs",
        *table((value.name, value, "has a default" if value.has_default else "") for value in info.inputs),
        "Outputs",
        *table((value.name, value) for value in info.outputs),
        f"Operators (nodes: {sum(info.op_counts.values())})",
        *table((op, count, "unsupported" if op in info.unsupported_ops else "") for op, count in ops),
    ]


def inspect_model(args: argparse.Namespace) -> Report:
    with blaming(Exit.FILE):
        info = sorus.onnx.inspect(args.file)
    fields = {field.name: getattr(info, field.name) for field in dataclasses.fields(info)}
    fields |= {kind: [value_fields(value) for value in fields[kind]] for kind in ("inputs", "outputs")}
    report = Report({"kind": "onnx", **fields, "plan": None}, describe_model(info))
    try:
        if info.unsupported_ops:
            raise Failure(Exit.UNSUPPORTED, f"Sorus lacks these operators: {', '.join(info.unsupported_ops)}")
        if not args.no_plan:
            plan = report.fields["plan"] = plan_model(args)
            shapes = ", ".join(f"{value['name']} {value['shape']}" for value in plan["inputs"])
            report.lines += ["Memory plan" + (f" for {shapes}" if shapes else ""), *table(models.plan_rows(plan))]
    except Failure as failure:
        report.failure = failure
    return report


def plan_model(args: argparse.Namespace) -> dict[str, Any]:
    model = models.load_model(args.file, args)
    inputs = {}
    try:
        inputs = models.generate_inputs(model.inputs, {}, args)
        plan = models.plan_fields(models.compile_model(model, args), inputs)
    except Exception as error:
        # Sizes that nobody chose may not suit the model, which is no fault of the file.
        if args.dim or args.shape or args.memory_budget is not None:
            raise as_failure(error, Exit.FAILED) from error
        plan = {"obstacle": str(error)}
    return {"inputs": [tensor_fields(name, tensor) for name, tensor in inputs.items()], **plan}


def shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "..."


def json_value(value: object) -> object:
    is_plain = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


def inspect_weights(args: argparse.Namespace) -> Report:
    with blaming(Exit.FILE):
        content = sorus.load(args.file, map_location="meta")
    if args.dim or args.shape or args.memory_budget is not None or args.swap_dir is not None:
        raise Failure(
            Exit.USAGE,
            f"--dim, --shape, --memory-budget and --swap-dir are for models, but '{args.file}' holds weights",
        )
    tensors, values = [], []
    for name, value in leaves(content, ""):
        if sorus.is_tensor(value):
            tensors.append(tensor_fields(name, value) | {"bytes": value.numel() * value.element_size()})
        else:
            values.append({"name": name, "value": json_value(value)})
    elements = sum(math.prod(tensor["shape"]) for tensor in tensors)
    size = sum(tensor["bytes"] for tensor in tensors)

    lines = [f"Tensors: {len(tensors)} ({elements:,} elements, {format_bytes(size)})"]
    lines += table((tensor["name"], tensor_type(tensor), format_bytes(tensor["bytes"])) for tensor in tensors)
    if values:
        note = f" (the first {SHOWN_VALUES}; --json has all)" if len(values) > SHOWN_VALUES else ""
        lines += [f"Other values: {len(values)}{note}"]
        lines += table((value["name"], shortened(repr(value["value"]))) for value in values[:SHOWN_VALUES])
    fields = {"kind": "weights", "tensors": tensors, "values": values, "elements": elements, "bytes": size}
    return Report(fields, lines)

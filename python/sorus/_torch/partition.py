"""Cuts a graph into parts that run in Sorus and nodes that run in PyTorch.

Only tensors that own their storage cross. Each side makes the views of them that it needs, so results alias each other
and the inputs exactly as PyTorch expects.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Container, Iterable

from torch._ops import OpOverload
from torch.fx import Graph, Node

from sorus._torch.translation import Place, translation


@dataclasses.dataclass(eq=False)
class Part:
    is_eager: bool = False
    nodes: list[Node] = dataclasses.field(default_factory=list)
    inputs: list[Node] = dataclasses.field(default_factory=list)
    outputs: list[Node] = dataclasses.field(default_factory=list)
    #: The inputs of the graph that it writes to.
    written: list[Node] = dataclasses.field(default_factory=list)


def closure(nodes: Iterable[Node], known: Container[Node] = ()) -> tuple[list[Node], list[Node]]:
    """The views and numbers to make before `nodes` exist, and the nodes that they stem from; both in order."""
    derived: set[Node] = set()
    sources: set[Node] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node in derived or node in known:
            continue
        if translation(node).place is Place.BOTH:
            derived.add(node)
            pending += node.all_input_nodes
        else:
            sources.add(node)
    return sorted(derived), sorted(sources)


def _writes(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _steps(graph: Graph, homes: dict[Node, Part]) -> list[Part | Node]:
    steps: list[Part | Node] = []
    current = Part()

    def close() -> None:
        nonlocal current
        steps.extend([current] if current.nodes else [])
        current = Part()

    for node in graph.nodes:
        place = translation(node).place
        if place is Place.BOTH:
            continue
        if place in (Place.TORCH, Place.MISSING):
            # A node that is independent of the open part goes before it, and so does not end it.
            has_effects = _writes(node) or (place is Place.MISSING and not isinstance(node.target, OpOverload))
            is_dependent = any(homes.get(source) is current for source in closure(node.all_input_nodes)[1])
            if has_effects or is_dependent or current.written or node.op == "output":
                close()
            steps.append(node)
            continue
        if node.target is operator.getitem:
            part = homes[node.all_input_nodes[0]]
        elif place is Place.EAGER:
            close()
            steps.append(part := Part(is_eager=True))
        else:
            part = current
        homes[node] = part
        part.nodes.append(node)
        part.written += node.all_input_nodes[:1] if _writes(node) else []
    return steps


def partition(graph: Graph) -> list[Part | Node]:
    """The steps in the order in which they run. The last is the graph's output."""
    homes: dict[Node, Part] = {}
    steps = _steps(graph, homes)
    exported: set[Node] = set()
    for step in steps:
        nodes = [step] if isinstance(step, Node) else step.nodes
        derived, sources = closure(arg for node in nodes for arg in node.all_input_nodes)
        if isinstance(step, Part):
            step.inputs = sources = [source for source in sources if homes.get(source) is not step]
            step.nodes = sorted(step.nodes + derived)
        exported.update(source for source in sources if source in homes)
    for node in sorted(exported):
        homes[node].outputs.append(node)
    return steps

"""Turns an ATen graph into the function that AOTAutograd calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from sorus import _C
from sorus._torch import values
from sorus._torch.partition import Part, closure, partition
from sorus._torch.segment import Segment
from sorus._torch.source import Source
from sorus._torch.translation import Place, subgraphs, translation
from sorus._torch.values import value_of

aten = torch.ops.aten

_IN_PLACE = {aten.index_put.default: aten.index_put_.default, aten.index_copy.default: aten.index_copy_.default}


def lower(module: GraphModule, weights: Collection[Node] = ()) -> Callable[[list[Any]], Any]:
    """The function takes a list of the inputs, and empties it. `weights` are inputs that are promised not to change."""
    graph = module.graph
    _simplify(graph)
    steps = partition(graph)
    written = {node for step in steps if isinstance(step, Part) for node in step.written}
    frozen = {node for node in weights if node not in written and not values.varies(node)}
    branches = {node: _unboxed(lower(inner)) for user in graph.nodes for node, inner in subgraphs(user).items()}

    source = Source("inputs")
    source.unpack(graph.find_nodes(op="placeholder"), "inputs")
    source.statement("inputs.clear()")
    for step in steps:
        if isinstance(step, Part):
            source.unpack(step.outputs, source.call(*_segment(step, frozen)))
        elif step.op == "get_attr":
            source.assign(step, source.spell(branches.get(step) or operator.attrgetter(str(step.target))(module)))
        elif step.op != "placeholder":
            for node in closure(step.all_input_nodes, source)[0] + ([] if step.op == "output" else [step]):
                source.assign(node, source.call(node.target, node.args, node.kwargs))  # type: ignore[arg-type]
    function = source.finish(graph.output_node().args[0])
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def _unboxed(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    return lambda *args: function(list(args))


def _simplify(graph: Graph) -> None:
    # PyTorch has checked these while it traced.
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        node.replace_all_uses_with(node.args[0])
        _update_in_place(node)
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        if not node.users:
            graph.erase_node(node)


def _update_in_place(copy: Node) -> None:
    """AOTAutograd turns a write to a few rows of an input, such as a key-value cache, into two copies of all of it."""
    target, update = copy.all_input_nodes[0], copy.all_input_nodes[-1]
    if update.target not in _IN_PLACE or update.args[0] is not target or translation(update).place is not Place.SORUS:
        return
    readers = [user for user in target.users if not isinstance(value_of(user), values.NUMBERS)]
    # A result must not become an alias of the input, and the old values must have no other reader.
    is_returned = update in closure(copy.graph.output_node().all_input_nodes)[1]
    if is_returned or set(readers) != {update, copy} or tree_leaves(update.args).count(target) > 1:
        return
    copy.graph.erase_node(copy)
    update.replace_all_uses_with(target)
    update.target = _IN_PLACE[update.target]


def _segment(part: Part, frozen: Collection[Node]) -> tuple[Segment, tuple[tuple[Node, ...], ...]]:
    """What runs a part, and its arguments."""
    weights = tuple(node for node in part.inputs if node in frozen)
    numbers = tuple(node for node in part.inputs if isinstance(value_of(node), values.NUMBERS))
    tensors = tuple(node for node in part.inputs if isinstance(value_of(node), torch.Tensor) and node not in frozen)

    source = Source("weights, tensors, numbers")
    for name, nodes in (("weights", weights), ("tensors", tensors), ("numbers", numbers)):
        source.unpack(nodes, name)
    for node in part.inputs:
        if node not in source:
            source.assign(node, "None")
    calls = list(map(translation, part.nodes))
    for node, call in zip(part.nodes, calls):
        assert call.function is not None
        source.assign(node, source.call(call.function, call.args, call.kwargs))

    results = map(value_of, part.outputs)
    segment = Segment(
        source.finish(part.outputs),
        forms=[_C.ResultForm(values.CONSTANTS[result.dtype], values.memory_order(result)) for result in results],
        written=[position for position, node in enumerate(tensors) if node in part.written],
        is_eager=part.is_eager,
        sizes_vary=any(map(values.varies, part.inputs)),
        draws=any("generator" in call.kwargs for call in calls),
    )
    return segment, (weights, tensors, numbers)

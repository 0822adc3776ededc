"""Removes copies that ATen's graphs need and Sorus does not."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from sorus._torch import values
from sorus._torch.partition import closure
from sorus._torch.translation import Place, translation
from sorus._torch.values import value_of

aten = torch.ops.aten

_IN_PLACE = {aten.index_put.default: aten.index_put_.default, aten.index_copy.default: aten.index_copy_.default}


def rewrite(graph: Graph) -> None:
    # PyTorch has checked these while it traced.
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=aten._scaled_dot_product_flash_attention_for_cpu.default):
        if translation(node).place is Place.SORUS:
            _attend_without_copies(node)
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


def _unrepeated(node: Any) -> Node | None:
    """The heads that `node` repeats, as `x[:, :, None].expand(...).reshape(...)` does for grouped attention."""
    chain = [node]
    for op in (aten._unsafe_view.default, aten.clone.default, aten.expand.default, aten.unsqueeze.default):
        if chain[-1].target is not op:
            return None
        chain.append(chain[-1].args[0])
    repeated, _, expanded, _, heads = (value_of(link).shape for link in chain)
    if len(heads) != 4 or len(expanded) != 5 or chain[3].args[1] != 2:
        return None
    expected = (*heads, heads[0], heads[1] * expanded[2], *heads[2:])
    return chain[-1] if statically_known_true(sym_eq((*expanded[:2], *expanded[3:], *repeated), expected)) else None


def _uncopied(node: Any) -> Any:
    is_copy = node.target is aten.clone.default and values.memory_order(value_of(node.args[0]))[-1] == 3
    return node.args[0] if is_copy else node


def _attend_without_copies(attention: Node) -> None:
    """The kernel shares heads among queries, and takes any strides between rows."""
    old: list[Any] = list(attention.args[:3])
    query, key, value = map(_uncopied, old)
    shared = _unrepeated(key), _unrepeated(value)
    if shared[0] and shared[1] and statically_known_true(value_of(shared[0]).shape[1] == value_of(shared[1]).shape[1]):
        key, value = shared
    attention.args = (query, key, value, *attention.args[3:])
    for node in dict.fromkeys(old):
        while not node.users and not node._erased:
            unused, node = node, node.args[0]
            attention.graph.erase_node(unused)

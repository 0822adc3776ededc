"""Cases of the ONNX attention operators."""

import numpy as np
from onnx import TensorProto, helper
from operator_cases import MICROSOFT, Case, cases, setting


@cases("Attention")
def attention(d, op):
    (shared, group, steps, keys), past = d.ints(4, 1, 3), d.one(0, 0, 2)
    shapes = [(shared * group, steps, 4), (shared, keys, 4), (shared, keys, 3)]
    options = {"is_causal": d.flag(), "scale": d.maybe(0.25), "softcap": d.one(None, None, 2.0)}
    if d.flag():
        inputs = [d.normal(2, length, heads * size) for heads, length, size in shapes]
        options |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    else:
        inputs = [d.normal(2, *shape) for shape in shapes]
    mask = [*d.broadcasting([2, shared * group]), steps, d.one(keys + past, d.int(1, keys + past))]
    inputs.append(d.one(None, d.normal(*mask), d.normal(*mask) > -0.5))
    inputs += (
        [d.normal(2, shared, past, 4), d.normal(2, shared, past, 3)]
        if past
        else [None, None, d.maybe(d.integers([2], 1, keys))]
    )
    options |= {"left_window_size": d.one(None, None, 0, 1), "right_window_size": d.one(None, None, 0, 1)}
    options["qk_matmul_output_mode"] = d.int(1 if options["softcap"] else 0, 3)
    return Case(inputs, 25, outputs=d.one(1, 3, 4), oracle="reference", softmax_precision=d.one(None, 1, 11), **options)


@cases("FlexAttention", "ai.onnx.preview")
def flex_attention(d, op):
    def graph(function):
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
        return d.maybe(helper.make_graph([helper.make_node(function, ["x"], ["y"])], function, [x], [y]))

    inputs = [d.normal(2, 4, 3, 5), d.normal(2, 2, 4, 5), d.normal(2, 2, 4, 3)]
    return Case(inputs, oracle="reference", scale=d.maybe(0.3), score_mod=graph("Tanh"), prob_mod=graph("Sin"))


@cases("RotaryEmbedding")
def rotary(d, op):
    x, turned, ids = d.one(d.normal(2, 3, 16), d.normal(2, 2, 3, 8)), d.maybe(4), d.maybe(d.integers([2, 3], 0, 5))
    tables = [setting(d.normal(*((2, 3) if ids is None else (6,)), (turned or 8) // 2), np.float32) for _ in range(2)]
    return Case([x, *tables, ids], num_heads=2, rotary_embedding_dim=turned, interleaved=d.flag())


@cases("LinearAttention")
def linear_attention(d, op):
    rule, steps, (queries, keys, values) = (
        d.one("linear", "gated", "delta", None),
        d.int(0, 3),
        d.one((4, 2, 0), (2, 2, 4)),
    )
    heads = values or keys
    decay = -d.uniform([2, steps, heads * d.one(1, 3)], 0, 1) if rule in ("gated", None) else None
    beta = d.uniform([2, steps, d.one(1, heads)], 0, 1) if rule in ("delta", None) else None
    inputs = [d.normal(2, steps, width) for width in (queries * 3, keys * 3, heads * 2)]
    options = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values, "scale": d.maybe(0.5)}
    inputs += [d.maybe(d.normal(2, heads, 3, 2)), decay, beta]
    return Case(inputs, 29, outputs=d.int(2, 3), oracle="reference", update_rule=rule, **options)


def padding_mask(d, steps, keys):
    lengths = d.integers([2], 1, keys, np.int32)
    raw = np.int32(np.arange(keys) < lengths[:, None])
    return d.one(None, lengths, raw, np.repeat(raw[:, None], steps, 1))


@cases("Attention", MICROSOFT)
def projecting_attention(d, op):
    steps, past = d.int(1, 3), d.one(0, 2)
    sizes = None if past else d.maybe([8, 8, 4])
    width = sum(sizes or [24])
    inputs = [d.normal(2, steps, 5), d.normal(5, width) / 2, d.normal(width), padding_mask(d, steps, steps + past)]
    inputs += [d.normal(2, 2, 2, past, 4)] if past else [None, d.maybe(d.normal(d.int(1, 2), 2, steps, steps))]
    options = {"unidirectional": d.flag(), "scale": d.maybe(0.3), "mask_filter_value": d.maybe(-1e9)}
    return Case(inputs, outputs=2 if past else 1, num_heads=2, qkv_hidden_sizes=sizes, **options)


@cases("MultiHeadAttention", MICROSOFT)
def multi_head_attention(d, op):
    steps, form = d.int(1, 3), d.one("self", "past", "cross", "cached")
    keys, past = steps if form in ("self", "past") else 4, 2 * (form == "past")
    inputs = [
        d.normal(2, steps, 8),
        *(d.normal(*((2, 2, keys, 4) if form == "cached" else (2, keys, 8))) for _ in "kv"),
    ]
    inputs += [d.maybe(d.normal(24)), padding_mask(d, steps, keys + past), d.maybe(d.normal(1, 2, steps, keys + past))]
    inputs += [d.normal(2, 2, past, 4) for _ in range(past)]
    return Case(inputs, outputs=3 if past else 1, num_heads=2, unidirectional=d.flag() if keys == steps else None)


@cases("GroupQueryAttention", MICROSOFT)
def group_query_attention(d, op):
    batch, steps, past = d.one((2, 3, 0), (2, 1, 4), (1, 2, 3))
    lengths = np.int32([past + steps, past + steps - (steps == 1)][:batch])
    inputs = d.one(
        [d.normal(batch, steps, heads * 16) for heads in (4, 2, 2)], [d.normal(batch, steps, 128), None, None]
    )
    inputs += [d.normal(batch, 2, past, 16) if past else None for _ in "kv"]
    inputs += [lengths - 1, setting(past + steps, np.int32)]
    options = {"local_window_size": d.maybe(2), "softcap": d.maybe(2.0), "scale": d.maybe(0.1)}
    if d.flag():
        inputs += [setting(d.uniform([8, 8], -1, 1), np.float32) for _ in range(2)]
        options |= {"do_rotary": 1, "rotary_interleaved": d.flag()}
    return Case(inputs, outputs=3, num_heads=4, kv_num_heads=2, **options)


@cases("RotaryEmbedding", MICROSOFT)
def rotary_of_microsoft(d, op):
    x, turned = d.one(d.normal(2, 3, 16), d.normal(2, 2, 3, 8)), d.maybe(4)
    tables = [setting(d.normal(6, (turned or 8) // 2), np.float32) for _ in range(2)]
    options = {"num_heads": 2 if turned else d.maybe(2), "rotary_embedding_dim": turned, "interleaved": d.flag()}
    return Case([x, d.one(d.integers([2, 3], 0, 5), d.integers([1], 0, 3)), *tables], **options)

"""Cases for the ops of onnxruntime-genai's language models, against onnxruntime."""

import numpy as np

from onnx_own_cases import case, f32, i64
from onnx_quantized_cases import against_runtime, contrib, normal, single

GROUPED = "com.microsoft.GroupQueryAttention"
HEADS, KEY_HEADS, DEPTH = 4, 2, 32
GROUPS = f"num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}"
RESULTS = "y keys values"


def tables(pairs):
    angles = np.arange(16)[:, None] * 0.7 ** np.arange(pairs)
    return {"cos": f32(np.cos(angles)), "sin": f32(np.sin(angles))}


def like(made, name, nodes, inputs, constants=None):
    """For a form that onnxruntime lacks on a CPU: it must give what an equivalent case does."""
    names = [port.name for port in made.model.graph.output]
    expected = dict(zip(names, made.data_sets[0][1]))
    return case(name, nodes, inputs, expected, constants, opset=21, tolerance=made.rtol)


def norms():
    x, gamma = normal(2, 5, 8), normal(8)
    op = "SimplifiedLayerNormalization"
    yield single("simplified_norm", op, {"x": x / 300, "gamma": gamma}, "x", "y inverse")
    operands = {"x": x, "gamma": normal(5, 8)}
    yield single("simplified_norm_axes", f"{op}<axis = 1, epsilon = 0.1>", operands, "x")
    # The squares of these are too large for f16.
    large = {"x": np.float16(2000 * x), "skip": np.float16(1000 * normal(2, 5, 8))}
    halves = {"gamma": np.float16(gamma)}
    yield single("simplified_norm_f16", op, {"x": large["x"]} | halves, "x")
    op = f"Skip{op}"
    yield contrib("skip_simplified_norm_f16", op, large | halves, "x skip", 'y "" "" sum')
    operands = {"x": x, "skip": normal(5, 8), "gamma": gamma, "bias": normal(8)}
    yield contrib("skip_simplified_norm", op, operands, "x skip", "y mean inverse sum")
    operands = {"x": x[0] / 1e3, "skip": x[1] / 1e3, "gamma": gamma}
    yield contrib("skip_simplified_norm_small", op, operands)


def rotary():
    each = i64([[3, 0, 15], [1, 2, 3]])
    forms = {
        "halves": ("", normal(2, 3, 24), each, 4),
        "interleaved": ("<interleaved = 1>", normal(2, 3, 24), each, 4),
        "from_offset": ("", normal(2, 3, 24), i64([5]), 4),
        "in_heads": ("", normal(2, 4, 3, 8), each, 4),
        "in_part": ("<num_heads = 2, rotary_embedding_dim = 4>", normal(2, 3, 24), each, 2),
    }
    for name, (options, x, at, pairs) in forms.items():
        operands = {"x": x, "at": at} | tables(pairs)
        yield contrib(f"fused_rotary_{name}", f"RotaryEmbedding{options}", operands, "x at")


def multi_head():
    def run(name, options, operands, outputs="y"):
        fed = " ".join(key for key, value in operands.items() if value is not None)
        op = f"MultiHeadAttention<num_heads = 2{options}>"
        return contrib(f"multi_head_{name}", op, operands, fed, outputs)

    q, bias = normal(2, 3, 8), normal(28)
    cross = {"q": q, "k": normal(2, 5, 8), "v": normal(2, 5, 12), "bias": bias}
    yield run("cross", ", scale = 0.7", cross)
    masks = {
        "lengths": np.int32([5, 2]),
        "keys": np.int32([[1, 0, 1, 1, 0], [0, 0, 1, 1, 1]]),
        "pairs": np.int32((normal(2, 3, 5) > 0) | np.eye(3, 5, dtype=bool)),
    }
    for name, mask in masks.items():
        yield run(name, ", mask_filter_value = -2.0", cross | {"mask": mask})
    yield run("added", "", cross | {"mask": None, "added": normal(1, 2, 3, 5)})
    own = {"q": q, "k": normal(2, 3, 8), "v": normal(2, 3, 8), "bias": bias[:24]}
    past = {"past_keys": normal(2, 2, 4, 4), "past_values": normal(2, 2, 4, 4)}
    operands = own | {"mask": None, "added": None} | past
    yield run("past", ", unidirectional = 1", operands, RESULTS)
    yield run("in_heads", "", own | {"k": past["past_keys"], "v": past["past_values"]})

    plain, op = run("self", "", own), "y = com.microsoft.MultiHeadAttention<num_heads = 2>"
    packed = np.stack([own[part].reshape(2, 3, 2, 4) for part in "qkv"], axis=3)
    yield plain
    yield like(plain, "multi_head_packed", f'{op}(x, "", "", b)', {"x": packed, "b": own["bias"]})
    inputs = {"q": q, "x": packed[:, :, :, 1:], "b": own["bias"]}
    yield like(plain, "multi_head_packed_keys", f'{op}(q, x, "", b)', inputs)


def step(tokens, lengths, capacity, total=None):
    """The operands up to the tables. As after earlier steps, each cache is zeros past its tokens."""
    batch, lengths = len(lengths), np.int32(lengths)
    widths = {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}
    operands = {name: normal(batch, tokens, heads * DEPTH) for name, heads in widths.items()}
    is_cached = np.arange(capacity)[:, None] < (lengths - tokens)[:, None, None, None]
    for name in ("past_keys", "past_values"):
        operands[name] = normal(batch, KEY_HEADS, capacity, DEPTH) * is_cached
    return operands | {"last": lengths - 1, "total": np.array(total or max(lengths), np.int32)}


def grouped(name, options, operands, fed="q past_keys past_values last"):
    op = f"GroupQueryAttention<{GROUPS}{options}>"
    return contrib(f"grouped_{name}", op, operands, fed, RESULTS)


def grouped_steps():
    rotating, full = ", do_rotary = 1", tables(DEPTH // 2)
    yield grouped("prompt", rotating, step(5, [5, 5], 12) | full)
    yield grouped("token", rotating, step(1, [12, 1, 7], 12) | full)
    yield grouped("chunk", rotating, step(3, [9], 12) | full)
    yield grouped("growing", rotating, step(1, [7], 6) | full)
    yield grouped("total_fed", "", step(1, [4, 6], 12), "q last total")
    yield grouped("no_past", "", step(5, [5], 0) | {"past_keys": None, "past_values": None}, "q")
    yield grouped("empty_past", "", step(5, [5], 0), "q")
    operands = step(1, [9, 4], 12) | full
    packed = {"q": np.concatenate([operands[part] for part in "qkv"], 2), "k": None, "v": None}
    yield grouped("packed", rotating, operands | packed)
    yield grouped("interleaved", f"{rotating}, rotary_interleaved = 1", step(3, [9], 12) | full)
    yield grouped("rotary_in_part", rotating, step(3, [9], 12) | tables(8))
    yield grouped("window_prompt", ", local_window_size = 3", step(7, [7], 12))
    yield grouped("window_token", ", local_window_size = 3", step(1, [9, 2], 12))
    yield grouped("capped", ", softcap = 0.5, scale = 0.9", step(3, [9], 12))
    added = dict.fromkeys(["cos", "sin", "at"]) | {"added": normal(1, HEADS, 3, 9)}
    yield grouped("added", "", step(3, [9], 12) | added)


def grouped_padding():
    """What padding gives is unspecified, so only the real tokens' rows are compared."""
    forms = {
        "prompt": ([5, 2], [5, 2], ""),
        "chunk": ([9, 6], [5, 2], ', "", "", "", "", "", "", "", real'),
    }
    for name, (lengths, real, rest) in forms.items():
        inputs = step(5, lengths, 12) | {"real": np.int32(real)}
        inputs |= {part: normal(2, KEY_HEADS, 12, DEPTH) for part in ("past_keys", "past_values")}
        nodes = f"""
            all, keys, values = {GROUPED}<{GROUPS}, do_rotary = 1, local_window_size = 2>(
                q, k, v, past_keys, past_values, last, total, cos, sin{rest})
            y = Where(is_real, all, zero)
            cached = Where(is_cached, keys, zero)"""
        constants = tables(DEPTH // 2) | {"zero": f32(0)}
        constants["is_real"] = np.arange(5)[:, None] < i64(real)[:, None, None]
        constants["is_cached"] = np.arange(12)[:, None] < i64(lengths)[:, None, None, None]
        yield against_runtime(f"grouped_padded_{name}", nodes, inputs, constants, "y cached")


def grouped_norms():
    inputs = step(3, [9], 12)
    constants = tables(DEPTH // 2) | {"q_weight": normal(DEPTH), "k_weight": normal(DEPTH)}
    norm = """{x}_heads = Reshape({x}, in_heads)
        {x}_normal = SimplifiedLayerNormalization<epsilon = {epsilon}>({x}_heads, {x}_weight)
        {x}_ready = Reshape({x}_normal, flat) """
    call = f"y, keys, values = {GROUPED}<{GROUPS}, do_rotary = 1"
    rest = "v, past_keys, past_values, last, total, cos, sin"
    nodes = norm.format(x="q", epsilon=0.1) + norm.format(x="k", epsilon=0.3)
    nodes += f"{call}>(q_ready, k_ready, {rest})"
    shapes = {"in_heads": i64([0, 0, -1, DEPTH]), "flat": i64([0, 0, -1])}
    apart = against_runtime("grouped_norms_apart", nodes, inputs, constants | shapes, RESULTS)
    nodes = f"""{call}, qk_norm_epsilon = 0.1, k_norm_epsilon = 0.3>(
        q, k, {rest}, "", "", "", "", "", q_weight, k_weight)"""
    yield like(apart, "grouped_norms", nodes, inputs, constants)


def decoder_cases():
    for source in [norms, rotary, multi_head, grouped_steps, grouped_padding, grouped_norms]:
        yield from source()

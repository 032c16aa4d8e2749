"""Each cure that an overflow's message names is pasted into a shell, and must end the overflow."""

import re
import shlex
import subprocess

import numpy as np
import onnx
import pytest
from toolchain import BUILT

X = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float32)
DENSE = "fn dense(x, seed) -> (y = matmul(x, random(f32[64, 64], seed = seed, scale = 0.125))) {}\n"
RMS = "fn rms(x) -> (y = x / sqrt(mean(x * x, -1) + 1e-5)) {}\n"
STREAM = "\n".join(f"h{n + 1} = h{n} + dense(relu(dense(rms(h{n}), {n})), 9)" for n in range(6))
# The body of a graph from `x` to `y`, and a factor for the input.
PROGRAMS = {
    "operand": ("h = relu(dense(x, 1) * 300) * 300\n y = dense(h, 2)", 1),
    "input": ("y = dense(x, 1)", 1e5),
    "input with several readers": ("y = dense(x, 1) * dense(relu(x), 2) + dense(x, 3)", 1e5),
    "input with many readers": (
        "y = " + " + ".join(f"dense(x, {n})" for n in range(12)),
        1e5,
    ),
    "residual stream": (f"h0 = dense(x, 7) * 100\n{STREAM}\n y = dense(rms(h6), 8)", 1000),
    "chain of products": ("a = relu(dense(x, 1))\n b = relu(dense(a, 2))\n y = dense(b, 3)", 1e5),
    "no names": ("%1 = relu(dense(x, 1) * 300) * 300\n y = matmul(%1, random(f32[64, 64]))", 1),
    "unnamed product": ("%1 = matmul(x, random(f32[64, 64]))\n y = relu(%1)", 1e5),
    "gated": ("h = silu(dense(x, 1)) * dense(x, 2)\n y = dense(h, 3)", 300),
    "attention": (
        "w = softmax(matmul(rms(x), transpose(rms(x))) / 64)\n y = dense(matmul(w, dense(x, 1) * 200), 2)",
        3000,
    ),
    # Without a sort, a loop this small is one kernel, which narrows nothing.
    "loop": (
        """y = x
        n = cast(0, i64)
        while n < 3 {
          y = relu(dense(y, 1)) * 100
          n = n + 1 + 0 * argsort(cast(n, f32) * [1, 2])[0]
        }""",
        100,
    ),
    "value that a loop stores before it carries it": (
        "y = x\n for t in 0..3 { y = relu(dense(y, 1)) * 100 + 0 * cast(argsort(y), f32) }",
        100,
    ),
    "branch": (
        "h = dense(x, 1) * 400\n y = x\n if sum(abs(x)) > 0 { y = dense(relu(h), 2) } else { y = h }",
        400,
    ),
}
NAMES = [
    "",
    "two words",
    "/block.0/mlp/MatMul",
    "a*b?[0]",
    "it's $HOME",
    "-x",
    "a`b",
    "a\tb\x1b",
    "é",
]
HEADER = '<ir_version: 8, opset_import: ["": 17, "local": 1]>\n'
SIGNATURE = "g (float[16, 64] x) => (float[16, 64] y)"
MODELS = {
    "plain": SIGNATURE + "{ a = MatMul(x, w) b = Relu(a) c = Mul(b, b) y = MatMul(c, w) }",
    "function": SIGNATURE
    + """{ a = local.Square(x, w) y = local.Square(a, w) }
    <domain: "local", opset_import: ["": 17]>
    Square (x, w) => (y) { a = MatMul(x, w) y = Mul(a, a) }""",
    "loop": SIGNATURE
    + """{
      trips = Constant<value = int64 {2}>()
      y = Loop(trips, , x) <body = body (int64 i, bool go, float[16, 64] h)
          => (bool on, float[16, 64] next) {
            on = Identity(go) all = Constant<value = int64[1] {64}>() sorted, places = TopK(h, all)
            a = MatMul(sorted, w) next = Mul(a, a)
          }>
    }""",
}


def graphshot(verb, model, flags):
    line = f"{shlex.quote(str(BUILT))}/graphshot {verb} {model} --device cpu --inputs SAMPLES.npz"
    precision = "" if "--precision" in flags else "--precision f16"
    command = ["bash", "-c", f"{line} {precision} {flags}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def follow_each_cure(model, x):
    np.savez("SAMPLES.npz", x=x)
    said = graphshot("run", model, "")
    assert said.returncode == 2 and "overflows f16" in said.stderr, said.stdout + said.stderr
    cures = re.findall(r"with `(--.*?)`(?=, |$)", said.stderr, re.MULTILINE)
    assert [re.split("[ =]", cure)[0] for cure in cures] == [
        "--keep-f32",
        "--precision",
        "--calibrate",
    ]
    for cure in cures:
        said = graphshot("verify", model, cure)
        assert said.returncode == 0, f"{cure}\n{said.stdout}{said.stderr}"
    found = re.search("kept in f32: (.*)", said.stderr)[1]
    assert graphshot("verify", model, found).stdout == said.stdout


def onnx_model(text):
    model = onnx.parser.parse_model(HEADER + text)
    weights = np.random.default_rng(1).normal(size=(64, 64)).astype(np.float32) / 8
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, tmp_path):
    body, factor = PROGRAMS[name]
    (tmp_path / "g.gsir").write_text(f"{DENSE}{RMS}graph g(x: f32[16, 64]) -> (y) {{\n{body}\n}}")
    follow_each_cure("g.gsir", X * factor)


@pytest.mark.parametrize("name", MODELS)
def test_onnx_nodes_with_no_names(name):
    onnx.save(onnx_model(MODELS[name]), "g.onnx")
    follow_each_cure("g.onnx", X * 300)


@pytest.mark.parametrize("name", NAMES)
def test_odd_names(name):
    model = onnx_model(MODELS["plain"])
    for index, node in enumerate(model.graph.node):
        node.name = name and f"{name}{index}"
    onnx.save(model, "g.onnx")
    follow_each_cure("g.onnx", X * 300)

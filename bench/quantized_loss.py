#!/usr/bin/env python3
"""What each way of quantizing costs three trained models, against the same model in f32."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from scipy.special import log_softmax
from tokenizers import Tokenizer

from harness import ROOT, Program, Report, Row, Tensors, common_parser, distances, save
from workers import Failure

COLUMNS = [("model", ""), ("error", ".1e"), ("perplexity", ".2f"), ("cosine", ".4f"), ("top", "")]
MODES = {
    "f32": [],
    "weights int8": ["--precision=f16", "--weights=int8"],
    "weights int4": ["--precision=f16", "--weights=int4"],
    "int8": ["--precision=int8"],
    "fp8": ["--precision=fp8"],
}
TOKENS = 256
# The opening of Alice's Adventures in Wonderland (1865).
MEASURED = """Alice was beginning to get very tired of sitting by her sister on the bank, and of
having nothing to do: once or twice she had peeped into the book her sister was reading, but it had
no pictures or conversations in it, "and what is the use of a book," thought Alice, "without
pictures or conversations?" So she was considering in her own mind (as well as she could, for the
hot day made her feel very sleepy and stupid), whether the pleasure of making a daisy-chain would be
worth the trouble of getting up and picking the daisies, when suddenly a White Rabbit with pink eyes
ran close by her. There was nothing so very remarkable in that; nor did Alice think it so very much
out of the way to hear the Rabbit say to itself, "Oh dear! Oh dear! I shall be late!" (when she
thought it over afterwards, it occurred to her that she ought to have wondered at this, but at the
time it all seemed quite natural); but when the Rabbit actually took a watch out of its
waistcoat-pocket, and looked at it, and then hurried on, Alice started to her feet, for it flashed
across her mind that she had never before seen a rabbit with either a waistcoat-pocket, or a watch
to take out of it, and burning with curiosity, she ran across the field after it."""
# From the Gettysburg Address (1863).
CALIBRATING = """Four score and seven years ago our fathers brought forth on this continent, a new
nation, conceived in Liberty, and dedicated to the proposition that all men are created equal. Now
we are engaged in a great civil war, testing whether that nation, or any nation so conceived and so
dedicated, can long endure. We are met on a great battle-field of that war. We have come to dedicate
a portion of that field, as a final resting place for those who here gave their lives that that
nation might live. It is altogether fitting and proper that we should do this."""

# A folder's own program gives only the last token's logits.
SMOLLM2 = """weights "smollm2.safetensors"
fn tensor(name) -> (y = cast(weight("model." + name + ".weight"), f32)) {}
fn linear(x, name) -> (y = x @ transpose(tensor(name))) {}
fn norm(x, name) -> (y = x * rsqrt(mean(x * x, [-1]) + 1e-5) * tensor(name)) {}
fn heads(x, name) -> (y = transpose(reshape(linear(x, name), [T, 3, -1, 64]), [1, 2, 0, 3])) {}
fn rotate(x) -> (y) {
  angles = cast(iota(T), f32)[:, None] * exp(cast(iota(32), f32) * (-log(100000.0) / 32))
  a = x[..., :32]
  b = x[..., 32:]
  y = concat(a * cos(angles) - b * sin(angles), b * cos(angles) + a * sin(angles), axis = -1)
}
fn layer(x, name) -> (y) {
  normed = norm(x, name + ".input_layernorm")
  q = rotate(heads(normed, name + ".self_attn.q_proj"))
  k = rotate(heads(normed, name + ".self_attn.k_proj"))
  v = heads(normed, name + ".self_attn.v_proj")
  scores = select(iota(T)[:, None] >= iota(T), q @ transpose(k, [0, 1, 3, 2]) * 0.125, -inf)
  mixed = reshape(transpose(softmax(scores) @ v, [2, 0, 1, 3]), [T, -1])
  middle = x + linear(mixed, name + ".self_attn.o_proj")
  renormed = norm(middle, name + ".post_attention_layernorm")
  gate = linear(renormed, name + ".mlp.gate_proj")
  up = linear(renormed, name + ".mlp.up_proj")
  y = middle + linear(silu(gate) * up, name + ".mlp.down_proj")
}
graph smollm2(ids: i64[T]) -> (logits) {
  x0 = cast(gather(weight("model.embed_tokens.weight"), ids, 0), f32)
LAYERS
  logits = linear(norm(x30, "norm"), "embed_tokens")
}"""


@dataclass
class Subject:
    model: Path
    inputs: Tensors
    samples: Tensors
    # Of its one output, and of the same in f32.
    judge: Callable[[np.ndarray, np.ndarray], Row]
    flags: list[str] = field(default_factory=list)


def token_ids(repository: str, text: str) -> np.ndarray:
    """So many `TOKENS`, with no special ones. A short text is repeated."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    ids = tokenizer.encode(" ".join(text.split()), add_special_tokens=False).ids
    return np.resize(np.array(ids, np.int64), TOKENS)


def smollm2(work: Path) -> Subject:
    repository, path = "HuggingFaceTB/SmolLM2-135M-Instruct", work / "smollm2.gsir"
    shutil.copyfile(
        hf_hub_download(repository, "model.safetensors"), path.with_suffix(".safetensors")
    )
    layers = (f'  x{n + 1} = layer(x{n}, "layers.{n}")' for n in range(30))
    path.write_text(SMOLLM2.replace("LAYERS", "\n".join(layers)))
    ids, samples = (token_ids(repository, text) for text in (MEASURED, CALIBRATING))

    def judge(logits: np.ndarray, _: np.ndarray) -> Row:
        surprises = -log_softmax(logits[:-1], axis=-1)[np.arange(TOKENS - 1), ids[1:]]
        return {"perplexity": float(np.exp(surprises.mean()))}

    return Subject(path, {"ids": ids}, {"ids": samples}, judge, [f"--dim=T={TOKENS}"])


def minilm(work: Path) -> Subject:
    repository, path = "Xenova/all-MiniLM-L6-v2", work / "minilm.onnx"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)

    def passages(text: str) -> Tensors:
        """Eight, each between the tokens that start and end a sentence."""
        ids = token_ids(repository, text).reshape(8, -1)
        ids = np.pad(ids, [(0, 0), (1, 1)], constant_values=(101, 102))
        return {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}

    def judge(found: np.ndarray, exact: np.ndarray) -> Row:
        a, b = found.mean(1), exact.mean(1)
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return {"cosine": float(cosines.min())}

    inputs = passages(MEASURED)
    flags = [f"--shape={name}={x.shape[0]}x{x.shape[1]}" for name, x in inputs.items()]
    return Subject(path, inputs, passages(CALIBRATING), judge, flags)


def resnet18(work: Path) -> Subject:
    path = Path(shutil.copy(ROOT / "examples/resnet18.gsir", work))
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    shutil.copyfile(weights, path.with_suffix(".safetensors"))
    photo = np.load(ROOT / "tests/data/chelsea.input.npy").astype(np.float32)
    samples = np.concatenate([photo[..., ::-1], photo.swapaxes(2, 3)])

    def judge(logits: np.ndarray, _: np.ndarray) -> Row:
        chances = np.exp(log_softmax(logits[0]))
        return {"top": f"{chances.argmax()} at {chances.max():.1%}"}

    return Subject(path, {"image": photo}, {"image": samples}, judge, ["--dim=N=1"])


SUBJECTS = {"smollm2": smollm2, "minilm": minilm, "resnet18": resnet18}


def main() -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), help="which")
    add("--calibrate-tolerance", default="10", metavar="ERROR", help="10 keeps no layer wide")
    args = parser.parse_args()
    work, report = args.work / "quantized", Report(args.json, COLUMNS, width=24)
    work.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        subject, exact = SUBJECTS[name](work), None
        inputs, samples = work / f"{name}.inputs.npz", work / f"{name}.samples.npz"
        save(inputs, subject.inputs)
        save(samples, subject.samples)
        calibration = [
            f"--calibrate={samples}",
            f"--calibrate-tolerance={args.calibrate_tolerance}",
        ]
        for mode, flags in MODES.items():
            program, deadline = Program(args, subject.model, None), time.monotonic() + args.limit
            program.flags += subject.flags + flags + calibration * (mode in ("int8", "fp8"))
            row: Row = {"model": f"{name}, {mode}", "problems": []}
            try:
                program.compile(deadline)
                outputs = program.run(deadline, inputs)
                exact = exact or outputs
                row["error"] = max(distances(outputs, exact))
                row |= subject.judge(*outputs.values(), *exact.values())
            except Failure as failure:
                row["problems"].append(str(failure))
            report.add(row)
            if exact is None:
                break
    report.finish()


if __name__ == "__main__":
    main()

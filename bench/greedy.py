#!/usr/bin/env python3
"""Exports a step of distilgpt2, and checks that examples/greedy.gsir gives the right tokens."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from solvers import ROOT, Solve, common_parser, example, graphshot, report

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, VOCABULARY, END = 6, 12, 768, 50257, 50256


class Step(torch.nn.Module):
    """The logits after one more token, and its key and value in each layer."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = weights

    def norm(self, x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(
            x, [WIDTH], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )

    def dense(self, x: Tensor, name: str) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def forward(self, token: Tensor, position: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        words, places = self.weights["wte.weight"], self.weights["wpe.weight"]
        x = words.index_select(0, token.reshape(1)) + places.index_select(0, position.reshape(1))
        slots, entries = torch.arange(cache.shape[2]), []
        for layer in range(LAYERS):
            name = f"h.{layer}"
            mixed = self.dense(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn").reshape(
                3, HEADS, 1, -1
            )
            entries.append(mixed[1:])
            both = torch.where(
                slots[:, None] == position, mixed[1:], cache[2 * layer : 2 * layer + 2]
            )
            scores = mixed[0] @ both[0].transpose(1, 2) / (WIDTH // HEADS) ** 0.5
            attended = scores.masked_fill(slots > position, -torch.inf).softmax(-1) @ both[1]
            x = x + self.dense(attended.reshape(1, WIDTH), f"{name}.attn.c_proj")
            hidden = self.dense(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
            x = x + self.dense(functional.gelu(hidden, approximate="tanh"), f"{name}.mlp.c_proj")
        return (self.norm(x, "ln_f") @ words.T).reshape(-1), torch.cat(entries)


def empty_cache(slots: int) -> Tensor:
    return torch.zeros(2 * LAYERS, HEADS, slots, WIDTH // HEADS)


def pretrained(prompt: str, slots: int) -> tuple[Step, list[int], list[int]]:
    """The step, the prompt's tokens, and those that transformers goes on to."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, given = (
        AutoModelForCausalLM.from_pretrained(MODEL),
        AutoTokenizer.from_pretrained(MODEL).encode(prompt),
    )
    tokens = model.generate(
        torch.tensor([given]), max_length=slots, do_sample=False, pad_token_id=END
    )
    return Step(model.transformer.state_dict()), given, tokens[0].tolist()


def untrained(slots: int) -> tuple[Step, list[int], list[int]]:
    """Likewise with random weights, and with the tokens that the step itself gives in PyTorch."""
    torch.manual_seed(0)
    shapes = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    weights = {
        "wte.weight": torch.randn(VOCABULARY, WIDTH) / 50,
        "wpe.weight": torch.randn(slots, WIDTH) / 50,
    }
    for name in ["ln_f", *(f"h.{layer}.ln_{i}" for layer in range(LAYERS) for i in (1, 2))]:
        weights |= {
            f"{name}.weight": 1 + torch.randn(WIDTH) / 10,
            f"{name}.bias": torch.randn(WIDTH) / 10,
        }
    for layer in range(LAYERS):
        for name, (rows, columns) in shapes.items():
            weights[f"h.{layer}.{name}.weight"] = torch.randn(rows * WIDTH, columns * WIDTH) / 25
            weights[f"h.{layer}.{name}.bias"] = torch.randn(columns * WIDTH) / 50
    step, given, cache = Step(weights), [464, 3290, 318], empty_cache(slots)
    tokens = list(given)
    for at in range(slots - 1):
        logits, cache[:, :, at : at + 1] = step(torch.tensor(tokens[at]), torch.tensor(at), cache)
        tokens += [int(logits.argmax())] if at + 1 == len(tokens) else []
    return step, given, tokens


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("--prompt", default="The quickest way to learn a language is")
    parser.add_argument("--tokens", type=int, default=32, help="how many, with the prompt's")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--random", action="store_true", help="random weights, and no download")
    parser.add_argument("--work", type=Path, default=ROOT / "target/bench/greedy")
    arguments = parser.parse_args()
    slots, folder = arguments.tokens, arguments.work
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    step, given, expected = (
        untrained(slots) if arguments.random else pretrained(arguments.prompt, slots)
    )
    samples, names = (
        (torch.tensor(0), torch.tensor(0), empty_cache(slots)),
        ["token", "position", "cache"],
    )
    torch.onnx.export(
        step, samples, folder / "gpt2_step.onnx", input_names=names, opset_version=20, dynamo=False
    )

    program, flags = folder / "greedy.gsir", [f"--dim=T={slots}"]
    inputs: dict[str, Any] = {
        "prompt": np.array(given + [0] * (slots - len(given)), np.int64),
        "given": len(given),
        "end": END,
    }
    if arguments.device == "cuda":
        solve = Solve(arguments.graphshot, program, example("greedy.gsir"), flags, inputs)
        outputs, figures = solve.outputs, solve.time("length")
    else:
        program.write_text(example("greedy.gsir"))
        np.savez(folder / "in.npz", **inputs)
        files = ["--inputs", folder / "in.npz", "--outputs", folder / "out.npz"]
        graphshot(arguments.graphshot, "run", program, *flags, "--device", "cpu", *files)
        outputs, figures = dict(np.load(folder / "out.npz")), {}
    found = outputs["tokens"][: outputs["length"]].tolist()
    report(match=found == expected, tokens=found, **figures)
    if found != expected:
        raise SystemExit(f"expected {expected}")


if __name__ == "__main__":
    main()

"""onnxruntime-genai's export of SmolLM2, on the interpreter, against onnxruntime.

The weights come from the Hugging Face hub, and stay in its client's cache.
"""

import subprocess
import sys

import numpy as np
import onnxruntime
from huggingface_hub.constants import HF_HUB_CACHE
from tokenizers import Tokenizer
from toolchain import BUILT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
CAPACITY = 32


def ours(ids, length, caches, folder):
    """The logits and the next caches, which have a fixed size."""
    mask = np.int64([np.arange(CAPACITY) < length])
    np.savez(folder / "inputs.npz", input_ids=ids, attention_mask=mask, **caches)
    dims = {"batch_size": 1, "sequence_length": ids.shape[1], "kv_cache_dim": 64}
    dims |= {"past_sequence_length": CAPACITY, "total_sequence_length": CAPACITY}
    command = [BUILT / "graphshot", "run", "model.onnx", "--device=cpu", "--state=past*=present*"]
    command += [f"--dim={name}={size}" for name, size in dims.items()]
    subprocess.run([*command, "--inputs=inputs.npz", "--outputs=out.npz"], cwd=folder, check=True)
    results = dict(np.load(folder / "out.npz"))
    return np.float32(results.pop("logits")), results


def theirs(session, ids, length, caches):
    """The same, with caches that grow."""
    inputs = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)} | caches
    names = [name.replace("past_key_values", "present") for name in caches]
    logits, *grown = session.run(["logits", *names], inputs)
    return np.float32(logits), dict(zip(caches, grown))


def test_a_prompt_and_its_next_tokens_in_f16(tmp_path):
    export = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", MODEL, "-o", tmp_path]
    export += ["-p", "fp16", "-e", "cuda", "-c", HF_HUB_CACHE, "--extra_options", "hf_token=false"]
    subprocess.run(export, check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    names = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    fixed, growing = {}, dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float16))
    ids, length, answer = np.int64([tokenizer.encode(PROMPT).ids]), 0, []
    for _ in range(7):
        length += ids.shape[1]
        found, fixed = ours(ids, length, fixed, tmp_path)
        expected, growing = theirs(session, ids, length, growing)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        print(f"{length} tokens: the logits' relative error is {error:.1e}")
        assert error < 5e-3
        ids = found[:, -1:].argmax(-1)
        answer.append(ids.item())
    assert tokenizer.decode(answer) == "The capital of France is Paris."

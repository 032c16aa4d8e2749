"""Transcribes up to 30 seconds of English with Whisper-tiny, as optimum exports it.

It fetches the model once (150 MB). The decoder's caches grow by Concat, and are kept as state.
"""

import argparse
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from scipy.signal import resample_poly
from transformers import WhisperProcessor

import graphshot

EXPORT, ORIGINAL = "Xenova/whisper-tiny", "openai/whisper-tiny"
RATE, FRAMES, MOST_TOKENS = 16_000, 3000, 448
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
LAYERS, KINDS = range(4), ("key", "value")


def read_samples(path: Path) -> NDArray[np.float64]:
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise wave.Error("its samples must have 16 bits")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        mono = frames.reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        return resample_poly(mono, RATE, file.getframerate())


def caches(prefix: str, side: str) -> list[str]:
    return [f"{prefix}.{layer}.{side}.{kind}" for layer in LAYERS for kind in KINDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a WAV file")
    samples = read_samples(parser.parse_args().speech)
    if len(samples) > 30 * RATE:
        sys.exit("error: the speech is longer than 30 seconds")
    processor = WhisperProcessor.from_pretrained(ORIGINAL)
    features = processor(samples, sampling_rate=RATE, return_tensors="np").input_features

    path = hf_hub_download(EXPORT, "onnx/encoder_model.onnx")
    shapes = {"input_features": features.shape}
    encoder = graphshot.compile(path, shapes=shapes, cut=["last_hidden_state"])
    [heard] = encoder.run(None, {"input_features": features})

    # One file holds two decoders. The first makes the keys and the values of what was heard.
    path = hf_hub_download(EXPORT, "onnx/decoder_model_merged.onnx")
    dims = {"batch_size": 1, "decoder_sequence_length": 1}
    dims |= dict.fromkeys(
        ["encoder_sequence_length / 2", "encoder_sequence_length_out"], FRAMES // 2
    )
    unused = [
        "input_ids",
        *caches("past_key_values", "decoder"),
        *caches("past_key_values", "encoder"),
    ]
    first = graphshot.compile(
        path,
        dims=dims | {"past_decoder_sequence_length": 0},
        set=dict.fromkeys(["use_cache_branch", *unused], 0),
        cut=caches("present", "encoder"),
    )
    keys_and_values = first.run(None, {"encoder_hidden_states": heard})
    feed = dict(zip(caches("past_key_values", "encoder"), keys_and_values, strict=True))

    # The second takes one token on each call.
    decoder = graphshot.compile(
        path,
        dims=dims,
        ranges={"past_decoder_sequence_length": (0, MOST_TOKENS)},
        set={"use_cache_branch": 1, "encoder_hidden_states": 0},
        states={f"past_key_values.*.decoder.{kind}": f"present.*.decoder.{kind}" for kind in KINDS},
        cut=["logits", *caches("present", "decoder")],
    )
    tokens = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    for place in range(MOST_TOKENS):
        [logits] = decoder.run(None, feed | {"input_ids": np.array([[tokens[place]]])})
        if place + 1 == len(tokens):
            tokens.append(int(logits.argmax()))
        if tokens[-1] == processor.tokenizer.eos_token_id:
            break
    style = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    print(processor.tokenizer.decode(tokens, **style).strip())


if __name__ == "__main__":
    try:
        main()
    except (graphshot.Error, OSError, EOFError, wave.Error) as error:
        sys.exit(f"error: {error}")

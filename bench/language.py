"""Published models of text and speech, with inputs that mean something to them.

A trained network meets its largest values on such inputs, and those are what 16 bits must hold.
"""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from scipy import signal
from scipy.io import wavfile
from torch import Tensor, nn

from workers import Failure

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

TOKENS = 32
TEXTS = (
    (
        "The old lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote the "
        "weather in his book. One night in November, a ship came too close to the rocks, and he "
        "rang the bell until morning."
    ),
    (
        "To bake the bread, mix 500 grams of flour with water, salt and yeast. Let the dough rest "
        "for two hours in a warm place, fold it twice, and then put it into a very hot oven for "
        "forty minutes."
    ),
)
TRANSLATIONS = (
    (
        "Der alte Leuchtturmwärter stieg jeden Abend die Treppe hinauf, zündete die Lampe an und "
        "schrieb das Wetter in sein Buch. Eines Nachts im November kam ein Schiff zu nah heran."
    ),
    (
        "Um das Brot zu backen, mischen Sie 500 Gramm Mehl mit Wasser, Salz und Hefe. Lassen Sie "
        "den Teig zwei Stunden an einem warmen Ort ruhen, und falten Sie ihn dann zweimal."
    ),
)

Inputs = dict[str, Tensor]


class Part(nn.Module):
    """A `transformers` network, or a half of one, as a function of plain tensors."""

    def __init__(self, net: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.net, self.call = net, call
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.net, *inputs)


def load(kind: Any, checkpoint: str) -> Any:
    return kind.from_pretrained(checkpoint, dtype=torch.float32)


def tokenized(checkpoint: str, text: str, length: int = TOKENS) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    fitted = {"max_length": length, "padding": "max_length", "truncation": True}
    tokens = tokenizer(text, return_tensors="pt", **fitted)
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def hidden(net: Any, ids: Tensor, mask: Tensor) -> Tensor:
    return net(ids, attention_mask=mask).last_hidden_state


def smollm2() -> Part:
    net = load(transformers.AutoModelForCausalLM, SMOLLM2)
    return Part(net, lambda net, ids, mask: net(ids, mask, use_cache=False).logits)


def smollm2_inputs(passage: int) -> Inputs:
    return tokenized(SMOLLM2, TEXTS[passage])


def t5_encoder() -> Part:
    return Part(load(transformers.T5EncoderModel, T5), hidden)


def t5_encoder_inputs(passage: int) -> Inputs:
    return tokenized(T5, f"translate English to German: {TEXTS[passage]}", 2 * TOKENS)


def t5_decoder() -> Part:
    def logits(net: Any, ids: Tensor, encoded: Tensor, mask: Tensor) -> Tensor:
        source = {"encoder_outputs": (encoded,), "attention_mask": mask}
        return net(decoder_input_ids=ids, use_cache=False, **source).logits

    return Part(load(transformers.T5ForConditionalGeneration, T5), logits)


def t5_decoder_inputs(passage: int) -> Inputs:
    source = t5_encoder_inputs(passage)
    return {
        # The decoder starts from the padding token.
        "input_ids": tokenized(T5, f"<pad>{TRANSLATIONS[passage]}")["input_ids"],
        "encoded": t5_encoder()(*source.values()),
        "attention_mask": source["attention_mask"],
    }


def whisper_encoder() -> Part:
    net = load(transformers.WhisperModel, WHISPER).encoder
    return Part(net, lambda net, features: net(features).last_hidden_state)


def whisper_encoder_inputs(passage: int) -> Inputs:
    if not shutil.which("espeak-ng"):
        raise Failure("Whisper's input is spoken by espeak-ng: apt-get install espeak-ng")
    with tempfile.NamedTemporaryFile(suffix=".wav") as spoken:
        subprocess.run(["espeak-ng", "-s", "150", "-w", spoken.name, TEXTS[passage]], check=True)
        rate, samples = wavfile.read(spoken.name)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    sound = signal.resample_poly(samples / 2**15, extractor.sampling_rate, rate)
    features = extractor(sound, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return {"features": features.input_features}


def whisper_decoder() -> Part:
    def logits(net: Any, ids: Tensor, encoded: Tensor) -> Tensor:
        # With no mask, `transformers` looks for packed sequences by an op that `legacy` lacks.
        target = {"decoder_input_ids": ids, "decoder_attention_mask": torch.ones_like(ids)}
        return net(encoder_outputs=(encoded,), use_cache=False, **target).logits

    return Part(load(transformers.WhisperForConditionalGeneration, WHISPER), logits)


def whisper_decoder_inputs(passage: int) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        WHISPER, language="en", task="transcribe"
    )
    return {
        "input_ids": torch.tensor([tokenizer(f" {TEXTS[passage]}").input_ids[:TOKENS]]),
        "encoded": whisper_encoder()(*whisper_encoder_inputs(passage).values()),
    }


def minilm() -> Part:
    return Part(load(transformers.AutoModel, MINILM), hidden)


def minilm_inputs(passage: int) -> Inputs:
    return tokenized(MINILM, TEXTS[passage], 2 * TOKENS)


@dataclass(frozen=True)
class Entry:
    network: Callable[[], Part]
    # From the index of a text to the network's arguments, in order.
    inputs: Callable[[int], Inputs]
    output: str


MODELS = {
    "smollm2": Entry(smollm2, smollm2_inputs, "logits"),
    "t5_encoder": Entry(t5_encoder, t5_encoder_inputs, "hidden"),
    "t5_decoder": Entry(t5_decoder, t5_decoder_inputs, "logits"),
    "whisper_encoder": Entry(whisper_encoder, whisper_encoder_inputs, "hidden"),
    "whisper_decoder": Entry(whisper_decoder, whisper_decoder_inputs, "logits"),
    "minilm": Entry(minilm, minilm_inputs, "hidden"),
}

"""Speaks a sentence with Piper, and writes it to a WAV file. It fetches the voice once (64 MB).

The phonemes have a range, and the model itself decides how long the speech is.
"""

import argparse
import json
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import graphshot

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "Hello, this is a test of the speech system."
PHONEMES = "həlˈəʊ, ðɪs ɪz ɐ tˈɛst ɒvðə spˈiːtʃ sˈɪstəm."
MOST_TOKENS = 256
# Of 256 samples each, so about nine seconds.
MOST_FRAMES = 768


def phonemes_of(text: str, language: str) -> str:
    if text == SENTENCE:
        return PHONEMES
    if not shutil.which("espeak-ng"):
        sys.exit("error: install espeak-ng to speak other text, or give --phonemes")
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    spelled = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return ", ".join(map(str.strip, spelled.stdout.strip().splitlines())) + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default=SENTENCE)
    parser.add_argument("--phonemes", help="in IPA, in place of the text")
    parser.add_argument("--output", type=Path, default=Path("speech.wav"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    config = json.loads(Path(hf_hub_download(VOICE[0], VOICE[1] + ".json")).read_text())
    numbers = config["phoneme_id_map"]
    phonemes = arguments.phonemes or phonemes_of(arguments.text, config["espeak"]["voice"])
    known = [x for x in phonemes if x in numbers]
    # The model was trained with a gap after each symbol.
    tokens = [numbers[x][0] for x in "_".join(["^", *known, "$"])]
    session = graphshot.compile(
        hf_hub_download(*VOICE),
        dims={"batch_size": 1},
        ranges={"phonemes": (1, MOST_TOKENS)},
        capacities={"phonemes": [128]},
        bounds={"/Range_output_0": MOST_FRAMES},
    )
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    feed = {
        "input": np.array([tokens]),
        "input_lengths": np.array([len(tokens)]),
        "scales": np.array(scales, np.float32),
        "random_seed": np.array(arguments.seed),
    }
    samples, rate = session.run(None, feed)[0].ravel(), config["audio"]["sample_rate"]
    with wave.open(str(arguments.output), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"wrote {arguments.output}: {len(samples) / rate:.1f} s of speech, on {session.device}")


if __name__ == "__main__":
    try:
        main()
    except (graphshot.Error, OSError) as error:
        sys.exit(f"error: {error}")

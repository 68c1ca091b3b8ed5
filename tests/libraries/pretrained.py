"""Check that pretrained models, through their libraries' own calls, give PyTorch's text and outputs.

    python -m tests.libraries.pretrained [NAME ...]

The weights come from the Hugging Face hub, and the speech from `espeak-ng`. Each case loads its model and
returns the call that does the work.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.libraries import sides

TOLERANCE = 1e-4  # Of the output's largest magnitude.
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "A compiler turns a program into machine code, one kernel at a time.",
    "It is raining.",
    "She sold the old house by the river and moved to the city in the spring.",
]


def smollm():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
    )
    question = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    return lambda: tokenizer.decode(model.generate(**prompt, max_new_tokens=40, do_sample=False)[0])


def whisper():
    from scipy.io import wavfile
    from scipy.signal import resample_poly
    from transformers import pipeline

    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(
            ["espeak-ng", "-w", file.name, "-v", "en-us", "-s", "140", " ".join(SENTENCES[::3])], check=True
        )
        rate, samples = wavfile.read(file.name)
    speech = resample_poly(samples / 32768, 16000, rate).astype(np.float32)
    transcribe = pipeline("automatic-speech-recognition", "openai/whisper-tiny", device="cpu")
    return lambda: transcribe(speech)["text"]


def minilm():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    return lambda: model.encode(SENTENCES)


def vit():
    import torch
    from sklearn.datasets import load_sample_images
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    name = "google/vit-base-patch16-224"
    processor, model = (
        AutoImageProcessor.from_pretrained(name),
        AutoModelForImageClassification.from_pretrained(name),
    )
    photographs = [image.copy() for image in load_sample_images().images]
    return torch.no_grad()(lambda: model(**processor(photographs, return_tensors="pt")).logits.numpy())


CASES = {case.__name__: case for case in (smollm, whisper, minilm, vit)}


def judge(expected, actual):
    """Whether the two agree, and what to say of them."""
    if isinstance(expected, str):
        same = actual == expected
        return same, repr(actual) if same else f"{actual!r}, where PyTorch gives {expected!r}"
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False, f"{actual.dtype}{actual.shape}, where PyTorch gives {expected.dtype}{expected.shape}"
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    return error <= TOLERANCE, f"{actual.shape}, off by {error:.1e} of the largest value"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--side", choices=sides.SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        sides.enter(options.side)
        results = {name: CASES[name]()() for name in options.names}
        (options.folder / options.side).write_bytes(pickle.dumps(results))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        for side in sides.SIDES:
            if sides.run_on(side, __spec__.name, "--folder", folder, *options.names):
                return f"the run on {side} failed"
        expected, actual = (pickle.loads(Path(folder, side).read_bytes()) for side in sides.SIDES)
    verdicts = {name: judge(expected[name], actual[name]) for name in options.names}
    for name, (same, words) in verdicts.items():
        print(f"{name}: {'matches' if same else 'DIFFERS'}: {words}")
    return int(not all(same for same, _ in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())

"""Print SmolLM2-135M's perplexity at each width of its weights, on Python's language reference."""

import math
from pydoc_data.topics import topics

import braze

MODEL, WINDOWS, LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 512


def main() -> None:
    braze.install()
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(MODEL)(" ".join("".join(topics.values()).split())[:40_000])[
        "input_ids"
    ]
    windows = braze.tensor(tokens[: WINDOWS * LENGTH]).view(WINDOWS, 1, LENGTH)
    for bits in (16, 8, 4):
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=braze.bfloat16)
        model = model if bits == 16 else braze.quantize(model, bits)
        with braze.no_grad():
            losses = [model(window, labels=window).loss.item() for window in windows]
        print(f"{bits:2} bits: {math.exp(sum(losses) / WINDOWS):.2f}", flush=True)


if __name__ == "__main__":
    main()

"""A Llama of SmolLM2-135M's sizes in bfloat16: a prompt, and new tokens at each width of its weights."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.models.llama_weights import LAYER_WEIGHTS, VOCABULARY, WEIGHTS, weights, write_gguf
from benchmarks.workload import Decoder, Step, Workload, token_by_token

# Thirty layers, each of which rounds to 8 significant bits a dozen times.
TOLERANCE = 5e-2
GGUF_ENCODINGS = {16: "BF16", 8: "Q8_0", 4: "Q4_0"}


def loaded(torch: Any, device: str, bits: int = 16) -> Step:
    """Takes tokens and the position of the first."""
    from benchmarks.models.llama import Llama

    with torch.device("meta"):
        model = Llama()
    state = {name: torch.tensor(values, dtype=torch.bfloat16, device=device) for name, values in weights()}
    model.load_state_dict({**state, "output.weight": state["token_embd.weight"]}, assign=True)
    caches = model.eval().start()
    # Eager, which only supplies the expected results, keeps the same values in bfloat16.
    if bits < 16 and hasattr(torch, "realize"):
        torch.quantize(model, bits=bits)
    return lambda tokens, position=0: model(tokens, caches, position)


def prompt(length: int) -> Workload:
    return Workload(
        f"llama-135m bfloat16 prompt of {length}",
        loaded,
        lambda random: [random.integers(VOCABULARY, size=(1, length))],
        flops=2 * (WEIGHTS + (length - 1) * LAYER_WEIGHTS),
        minimum_bytes=2 * WEIGHTS,
        dtype="bfloat16",
        tolerance=TOLERANCE,
        target=1.4,
    )


def token(bits: int, prompt: int = 32, context: int = 232) -> Workload:
    def draw_prompt() -> Any:
        return np.random.default_rng(2).integers(VOCABULARY, size=(1, prompt))

    def build(torch: Any, device: str) -> Step:
        decode = loaded(torch, device, bits)
        with torch.no_grad():
            decode(torch.tensor(draw_prompt(), device=device)).argmax().item()
        return decode

    return Workload(
        f"llama-135m {'bfloat16' if bits == 16 else f'{bits}-bit'} token",
        build,
        lambda random: [random.integers(VOCABULARY, size=(1, 1))],
        flops=2 * WEIGHTS,
        minimum_bytes=bits * WEIGHTS // 8,
        gguf_form=Decoder(partial(write_gguf, encoding=GGUF_ENCODINGS[bits]), draw_prompt, context),
        dtype="bfloat16",
        input_sets=context - prompt,
        drive=token_by_token(range(prompt, context)),
        unit="tokens",
        tolerance=TOLERANCE,
        target=1.0 if bits == 16 else 0.8,
        rival="llama.cpp",
        in_pytorch=bits == 16,
    )


def workloads(device: str) -> list[Workload]:
    return [prompt(300), *map(token, GGUF_ENCODINGS if device == "cpu" else [16])]

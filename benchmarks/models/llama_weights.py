"""SmolLM2-135M's sizes, and seeded weights for them, as arrays or as a GGUF file."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.workload import Array

VOCABULARY, WIDTH, HIDDEN, LAYERS = 49152, 576, 1536, 30
HEAD_WIDTH, SHARED_HEADS = 64, 3
EPSILON, ROPE_BASE = 1e-5, 100_000.0
# Of the caches. The model itself takes 8,192 tokens.
CONTEXT = 512
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (SHARED_HEADS * HEAD_WIDTH, WIDTH),
    "attn_v": (SHARED_HEADS * HEAD_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}
LAYER_WEIGHTS = LAYERS * sum(rows * columns for rows, columns in MATRICES.values())
WEIGHTS = LAYER_WEIGHTS + VOCABULARY * WIDTH
# The weights that share a scale, in braze's 4 bits and in GGUF's Q4_0.
GROUP = 32
STEP = 2.0**-7


def weights() -> Iterator[tuple[str, Array]]:
    """Each group of a matrix spans 16 even levels, which 4 bits hold exactly.

    A quantized model can therefore be checked against the plain one, with no allowance for lost precision.
    """
    random = np.random.default_rng(1)

    def matrix(rows: int, columns: int) -> Array:
        levels = random.integers(-8, 8, (rows, columns // GROUP, GROUP), dtype=np.int8)
        levels[..., :2] = -8, 7
        # The levels are lopsided, so half of the groups are negated.
        return (levels * random.choice(np.float32([STEP, -STEP]), (rows, columns // GROUP, 1))).reshape(
            rows, -1
        )

    def norm() -> Array:
        return random.integers(48, 80, WIDTH).astype(np.float32) / 64

    yield "token_embd.weight", matrix(VOCABULARY, WIDTH)
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            yield f"blk.{layer}.{name}.weight", norm()
        for name, shape in MATRICES.items():
            # At full size the gated layers magnify rounding threefold, which would blunt the check.
            yield f"blk.{layer}.{name}.weight", matrix(*shape) / (4 if name == "ffn_down" else 1)
    yield "output_norm.weight", norm()


def write_gguf(path: Path, encoding: str) -> None:
    """Every matrix is stored in `encoding`, such as "Q4_0". The file has no tokenizer."""
    gguf = import_module("gguf")
    kind = gguf.GGMLQuantizationType[encoding]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(WIDTH // HEAD_WIDTH)
    writer.add_head_count_kv(SHARED_HEADS)
    writer.add_rope_dimension_count(HEAD_WIDTH)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_layer_norm_rms_eps(EPSILON)
    for name, values in weights():
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates neighbours, where our model pairs the two halves of a head.
            values = values.reshape(-1, 2, HEAD_WIDTH // 2, WIDTH).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

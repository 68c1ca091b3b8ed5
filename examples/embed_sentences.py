"""Turn sentences into vectors with MiniLM, and show the nearest to each one."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from checkpoints import Checkpoint
from inputs import add_encoding, new_parser, read_text
from models.bert import Config, SentenceEncoder
from tokenizers import Tokenizer
from tqdm import tqdm

import braze as torch

BATCH_SIZE = 32
SENTENCES = [
    "A man is playing the guitar.",
    "The stock market fell sharply today.",
    "Someone strums an instrument.",
    "Share prices dropped this morning.",
]
SIZES = (
    "vocab_size", "max_position_embeddings", "hidden_size", "intermediate_size", "num_attention_heads",
    "num_hidden_layers", "layer_norm_eps",
)  # fmt: skip
# From the checkpoint's names to the encoder's, applied in order.
RENAMES = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "mix",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "output.LayerNorm": "output_norm",
}


def load(checkpoint: Checkpoint) -> tuple[SentenceEncoder, Tokenizer]:
    settings = checkpoint.settings("config.json", {"model_type": "bert", "hidden_act": "gelu"})
    checkpoint.settings("1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    weights = {}
    for name, tensor in checkpoint.weights().items():
        if not re.match(r"pooler\.|embeddings\.position_ids", name):
            for theirs, ours in RENAMES.items():
                name = name.replace(theirs, ours)
            weights[name] = tensor
    model = SentenceEncoder(Config(*(settings[key] for key in SIZES)))
    checkpoint.fill(model, weights)

    # tokenizer.json pads and cuts at a fixed length, which is not the one that the model is meant for.
    tokenizer = checkpoint.tokenizer()
    tokenizer.enable_padding()
    tokenizer.enable_truncation(checkpoint.settings("sentence_bert_config.json")["max_seq_length"])
    return model.eval(), tokenizer


@torch.no_grad()
def embed(
    model: SentenceEncoder, tokenizer: Tokenizer, sentences: Sequence[str], device: str
) -> torch.Tensor:
    vectors, shortened = [], 0
    for start in tqdm(range(0, len(sentences), BATCH_SIZE), unit="batch", delay=2, disable=None):
        encodings = tokenizer.encode_batch(sentences[start : start + BATCH_SIZE])
        shortened += sum(bool(encoding.overflowing) for encoding in encodings)
        tokens = torch.tensor([encoding.ids for encoding in encodings], device=device)
        mask = torch.tensor([encoding.attention_mask for encoding in encodings], device=device).bool()
        vectors.append(model(tokens, mask).cpu().numpy())
    if shortened:
        print(f"{shortened} cut to {tokenizer.truncation['max_length']} tokens", file=sys.stderr)
    return torch.tensor(np.concatenate(vectors), device=device)


def print_nearest(sentences: Sequence[str], vectors: torch.Tensor) -> None:
    for index, sentence in enumerate(sentences):
        similarities = vectors @ vectors[index]
        similarities[index] = -torch.inf
        similarity, nearest = similarities.max(0)
        print(f"{similarity.item():5.2f}  {sentence}  ->  {sentences[nearest.item()]}")


def main() -> None:
    parser = new_parser(__doc__, model="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE")
    parser.add_argument("--file", type=Path, help="more sentences, one on each line")
    parser.add_argument(
        "--output", type=Path, metavar="FILE.npy", help="save the vectors instead, one in each row"
    )
    add_encoding(parser)
    arguments = parser.parse_args()

    lines = read_text(arguments.file, arguments.encoding).split("\n") if arguments.file else []
    sentences = [*arguments.sentences, *(line.strip() for line in lines if line)] or SENTENCES
    if len(sentences) < 2 and not arguments.output:
        sys.exit("give at least two sentences to compare, or save the vector with --output")
    if arguments.output and (arguments.output.is_dir() or not arguments.output.parent.is_dir()):
        sys.exit(f"{arguments.output}: --output needs a file in an existing folder")

    model, tokenizer = load(Checkpoint(arguments.model))
    vectors = embed(model.to(arguments.device), tokenizer, sentences, arguments.device)
    if arguments.output:
        with arguments.output.open("wb") as file:
            np.save(file, vectors.cpu().numpy())
        print(f"saved {len(vectors)} vectors of {vectors.shape[1]} values to {arguments.output}")
    else:
        print_nearest(sentences, vectors)


if __name__ == "__main__":
    main()

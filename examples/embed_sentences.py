"""Turn sentences into vectors with MiniLM or another BERT, and show the nearest to each one."""

import braze

braze.install()

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from checkpoints import Checkpoint
from inputs import add_encoding, new_parser, read_text
from tqdm import tqdm
from transformers import AutoModel

BATCH_SIZE = 32
SENTENCES = [
    "A man is playing the guitar.",
    "The stock market fell sharply today.",
    "Someone strums an instrument.",
    "Share prices dropped this morning.",
]


@torch.no_grad()
def embed(checkpoint: Checkpoint, sentences: Sequence[str], device: str) -> torch.Tensor:
    checkpoint.settings("config.json", {"model_type": "bert"})
    checkpoint.settings("1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    limit = checkpoint.settings("sentence_bert_config.json")["max_seq_length"]
    model, tokenizer = checkpoint.transformer(AutoModel, add_pooling_layer=False)
    model.to(device)
    vectors, shortened = [], 0
    for start in tqdm(range(0, len(sentences), BATCH_SIZE), unit="batch", delay=2, disable=None):
        texts = sentences[start : start + BATCH_SIZE]
        shortened += sum(len(tokens) > limit for tokens in tokenizer(texts).input_ids)
        batch = tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt").to(
            device
        )
        # The mean over real tokens has the direction of their sum.
        sums = (model(**batch).last_hidden_state * batch.attention_mask[:, :, None]).sum(1)
        vectors.append(torch.nn.functional.normalize(sums).cpu().numpy())
    if shortened:
        print(f"{shortened} cut to {limit} tokens", file=sys.stderr)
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

    vectors = embed(Checkpoint(arguments.model), sentences, arguments.device)
    if arguments.output:
        with arguments.output.open("wb") as file:
            np.save(file, vectors.cpu().numpy())
        print(f"saved {len(vectors)} vectors of {vectors.shape[1]} values to {arguments.output}")
    else:
        print_nearest(sentences, vectors)


if __name__ == "__main__":
    main()

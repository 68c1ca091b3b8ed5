"""Train a small character-level GPT on a text file, then let it write.

Under `mpiexec -n N python -m braze run`, the ranks share out each batch.
"""

import argparse
import os
import sys
from pathlib import Path

from inputs import add_encoding, new_parser, non_negative, positive_integer, read_text
from models.gpt import GPT, Config
from tqdm import tqdm

import braze as torch
from braze import Tensor, distributed, nn

HEAD_WIDTH = 32
HELD_OUT_SHARE = 0.1
VALIDATION_BATCHES = 20
TEMPERATURE = 0.8
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def draw_batch(text: Tensor, arguments: argparse.Namespace, generator: torch.Generator) -> Tensor:
    """Random stretches of the text, each one character longer than the context."""
    starts = torch.randint(len(text) - arguments.context, (arguments.batch_size, 1), generator=generator)
    return text[starts + torch.arange(arguments.context + 1)].to(arguments.device)


def loss_of(model: nn.Module, batch: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def train(model: nn.Module, text: Tensor, arguments: argparse.Namespace, generator: torch.Generator) -> None:
    if RANKS > 1:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)
    model.train()
    with tqdm(range(arguments.steps), unit="step", disable=RANK > 0) as progress:
        for _ in progress:
            loss = loss_of(model, draw_batch(text, arguments, generator)[RANK::RANKS])
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def validation_loss(model: nn.Module, text: Tensor, arguments: argparse.Namespace) -> float:
    generator = torch.Generator().manual_seed(0)
    batches = (draw_batch(text, arguments, generator) for _ in range(VALIDATION_BATCHES))
    return sum(loss_of(model, batch).item() for batch in batches) / VALIDATION_BATCHES


def write(model: GPT, first: int, count: int) -> list[int]:
    """Each time the context fills up, go on from its second half."""
    tokens = [first]
    while len(tokens) <= count:
        prompt = tokens[-max(1, model.config.context // 2) :]
        room = max(1, model.config.context - len(prompt))
        tokens += model.generate(prompt, min(room, count + 1 - len(tokens)), TEMPERATURE)
    return tokens[1:]


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("file", type=Path, help="the text to learn from")
    add_encoding(parser)
    for option, default, meaning in (
        ("--steps", 1000, "training steps"),
        ("--batch-size", 16, "stretches of text in a step"),
        ("--context", 64, "characters that the model sees"),
        ("--layers", 4, "transformer blocks"),
        ("--heads", 4, f"attention heads, each adding {HEAD_WIDTH} to the width"),
        ("--sample", 400, "characters to write"),
    ):
        parser.add_argument(option, type=positive_integer, default=default, help=f"{meaning} ({default})")
    parser.add_argument("--learning-rate", type=non_negative, default=2e-3, help="at the start (%(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.batch_size % RANKS:
        sys.exit(f"--batch-size {arguments.batch_size} cannot be shared evenly among {RANKS} ranks")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    text = read_text(arguments.file, arguments.encoding)
    held_out = max(int(HELD_OUT_SHARE * len(text)), arguments.context + 1)
    if len(text) < 2 * held_out:
        sys.exit(
            f"{arguments.file}: {len(text)} characters are too few; "
            f"--context {arguments.context} needs {2 * held_out}"
        )
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    tokens = torch.tensor([codes[character] for character in text])

    if RANKS > 1:
        distributed.init_process_group()
        if arguments.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.manual_seed(arguments.seed)
    width = HEAD_WIDTH * arguments.heads
    model = GPT(Config(len(alphabet), arguments.context, width, arguments.heads, arguments.layers))
    model.to(arguments.device)
    size = sum(parameter.numel() for parameter in model.parameters())
    if RANK == 0:
        print(f"{len(text):,} characters, {len(alphabet)} distinct; {size:,} parameters", flush=True)

    # Batches have a generator of their own, so that their order does not depend on the model.
    train(model, tokens[:-held_out], arguments, torch.Generator().manual_seed(arguments.seed))
    if RANK > 0:
        return
    model.eval()
    print(f"validation loss: {validation_loss(model, tokens[-held_out:], arguments):.3f}\n")
    print("".join(alphabet[code] for code in write(model, codes["\n"], arguments.sample)))


if __name__ == "__main__":
    main()

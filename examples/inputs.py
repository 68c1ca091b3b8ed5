"""What the examples take from the user: options and text files. A problem exits with one line."""

import argparse
import math
import re
import sys
import unicodedata
from pathlib import Path

import webencodings

import braze as torch


def new_parser(description: str | None, model: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if model:
        parser.add_argument("--model", default=model, help="a name on the Hub, or a folder (%(default)s)")
    parser.add_argument("--device", type=device, default="cpu", help="cpu (the default) or cuda")
    return parser


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of a file with no byte order mark (%(default)s)")


def device(text: str) -> str:
    if text not in ("cpu", "cuda"):
        raise argparse.ArgumentTypeError(f"must be cpu or cuda, not {text!r}")
    if text == "cuda" and not torch.cuda.is_available():
        raise argparse.ArgumentTypeError("no CUDA device is available")
    return text


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and not negative, not {text!r}")
    return float(text)


def read_text(path: Path, encoding: str) -> str:
    """The same text however an editor saved it: composed letters, and each line ending in a bare newline."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), encoding, errors="strict")
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}")
    except LookupError:
        sys.exit(f"unknown encoding {encoding!r}; try utf-8, utf-16le or cp1252")
    except UnicodeDecodeError as error:
        sys.exit(
            f"{path}: byte {error.start} is not {error.encoding}; name the encoding, as in --encoding cp1252"
        )
    if "\0" in text:
        sys.exit(f"{path}: not text, or UTF-16 with no byte order mark, which needs --encoding utf-16le")
    lines = re.split(r"\r\n|\r|\n", unicodedata.normalize("NFC", text))
    text = "\n".join(line.rstrip() for line in lines).strip("\n")
    if not text:
        sys.exit(f"{path}: the file has no text")
    return text + "\n"

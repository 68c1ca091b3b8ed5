"""Read a pretrained model from a folder or from the Hugging Face Hub. A problem exits with one line."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import errors
from tokenizers import Tokenizer

from braze import Tensor, nn
from braze.utils.safetensors import load_file

Contents = TypeVar("Contents")


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name

    def settings(self, filename: str, required: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A JSON file, once it is known to describe a model that the example implements."""
        settings: dict[str, Any] = self._read(
            filename, lambda path: dict(json.loads(Path(path).read_bytes()))
        )
        for key, value in (required or {}).items():
            if settings.get(key) != value:
                sys.exit(f"{self.name}: this example needs {key} to be {value!r}, not {settings.get(key)!r}")
        return settings

    def tokenizer(self) -> Tokenizer:
        return self._read("tokenizer.json", Tokenizer.from_file)

    def weights(self) -> dict[str, Tensor]:
        return self._read("model.safetensors", load_file)

    def fill(self, model: nn.Module, weights: Mapping[str, Tensor]) -> None:
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            sys.exit(f"{self.name}: the weights do not fit config.json: {' '.join(str(error).split())[:300]}")

    def _read(self, filename: str, parse: Callable[[str], Contents]) -> Contents:
        path = self._path(filename)
        try:
            return parse(path)
        # tokenizers raises plain Exception.
        except Exception as error:
            sys.exit(f"{self.name}: cannot read {filename}: {error}")

    def _path(self, filename: str) -> str:
        if Path(self.name).is_dir():
            if not Path(self.name, filename).is_file():
                sys.exit(f"{self.name}: the folder has no {filename}")
            return str(Path(self.name, filename))
        try:
            return huggingface_hub.hf_hub_download(self.name, filename)
        except errors.HFValidationError:
            sys.exit(f"{self.name}: no such folder")
        except errors.GatedRepoError:
            sys.exit(f"{self.name}: the model is gated; ask for access on the Hub, then run `hf auth login`")
        except errors.RepositoryNotFoundError:
            sys.exit(f"{self.name}: no such folder, and no public model of that name on the Hub")
        except errors.RemoteEntryNotFoundError:
            sys.exit(f"{self.name}: the Hub has no {filename} for this model")
        except OSError as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            sys.exit(f"{self.name}: no such folder, and {filename} cannot be downloaded: {reason}")

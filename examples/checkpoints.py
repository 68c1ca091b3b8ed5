"""Read a pretrained model from a folder or from the Hugging Face Hub. A problem exits with one line."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name

    def settings(self, filename: str, required: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A JSON file, once it is known to describe a model that the example can run."""
        with self._reading(filename):
            settings = dict(json.loads(Path(self._path(filename)).read_bytes()))
        for key, value in (required or {}).items():
            if settings.get(key) != value:
                sys.exit(f"{self.name}: this example needs {key} to be {value!r}, not {settings.get(key)!r}")
        return settings

    def transformer(self, kind: Any, **options: Any) -> tuple[Any, Any]:
        """The model in float32, by one of transformers' `AutoModel` classes, and its tokenizer."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.settings("config.json")
        with self._reading("the model"):
            model, report = kind.from_pretrained(
                self.name,
                dtype="float32",
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **options,
            )
        # transformers would go on with random weights, or with an empty vocabulary.
        if unfit := [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]:
            sys.exit(f"{self.name}: the weights do not fit config.json: {min(unfit)} is absent or misshapen")
        with self._reading("the tokenizer"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        if tokenizer.vocab_size <= len(tokenizer.all_special_ids):
            sys.exit(f"{self.name}: the model has no tokenizer.json")
        return model, tokenizer

    def image_model(self) -> Any:
        """One of timm's models."""
        import timm

        if "architecture" not in self.settings("config.json"):
            sys.exit(
                f"{self.name}: this example needs one of timm's models, but config.json has no architecture"
            )
        source = "local-dir" if Path(self.name).is_dir() else "hf-hub"
        with self._reading("the model"):
            return timm.create_model(f"{source}:{self.name}", pretrained=True).eval()

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        # The libraries raise errors of many kinds, and tokenizers plain Exception.
        except Exception as error:
            sys.exit(f"{self.name}: cannot read {what}: {' '.join(str(error).split())[:300]}")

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

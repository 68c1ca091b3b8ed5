"""Jobs as people run them, through the calls of libraries that import `torch`.

Those with pretrained weights download them from Hugging Face.
"""

import contextlib
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workload import Step, Workload

CHAT_MODEL, SENTENCE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
PROMPTS = (
    "Explain why the sky is blue, in detail.",
    "Write a long story about a lighthouse keeper and her cat.",
)
WORDS = "the a river city walked under old bridge while children played and rain fell on quiet market".split()  # noqa: SIM905
NEW_TOKENS = 32


def _workload(name: str, make: Callable[[Any, str], Step], target: float, **options: Any) -> Workload:
    """A step takes a number, which chooses its data."""

    def build(torch: Any, device: str) -> Step:
        if hasattr(torch, "install"):
            torch.install()
        else:
            # PyPI's torchvision does not import beside PyTorch's CPU build until these are declared.
            for operator in ("nms", "qnms"):
                with contextlib.suppress(RuntimeError):
                    torch.library.define(
                        f"torchvision::{operator}", "(Tensor a, Tensor b, float c) -> Tensor"
                    )
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        step = make(torch, device)

        def read(choice: Any) -> Any:
            # A job ends by reading. `realize()` would ask for a fused plan of work that may never repeat.
            result = step(choice.item())
            result.sum().item()
            return result

        return read

    return Workload(
        name, build, lambda random: [random.integers(1000, size=())], 0, 0, target=target, **options
    )


def _generate(name: str, torch: Any, device: str) -> Step:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)

    def step(choice: int) -> Any:
        given = tokenizer(PROMPTS[choice % 2], return_tensors="pt").to(device)
        return model.generate(**given, do_sample=False, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)

    return step


def _sequences(choice: int, count: int, vocabulary: int) -> list[list[int]]:
    random = np.random.default_rng(choice)
    return [random.integers(5, vocabulary, random.integers(12, 90)).tolist() for _ in range(count)]


def _padded(torch: Any, rows: list[list[int]]) -> dict[str, Any]:
    longest = max(map(len, rows))
    tokens = torch.tensor([row + [0] * (longest - len(row)) for row in rows])
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


def _trainer(torch: Any, device: str) -> Step:
    from transformers import (
        BertConfig,
        BertForSequenceClassification,
        PrinterCallback,
        Trainer,
        TrainingArguments,
    )

    config = BertConfig(
        vocab_size=8000, hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024
    )
    model, folder = BertForSequenceClassification(config), tempfile.TemporaryDirectory()

    def collate(rows: list[list[int]]) -> dict[str, Any]:
        return _padded(torch, rows) | {"labels": torch.tensor([row[0] % 2 for row in rows])}

    def step(choice: int) -> Any:
        options: Any = {
            "save_strategy": "no",
            "report_to": [],
            "disable_tqdm": True,
            "use_cpu": device == "cpu",
        }
        arguments = TrainingArguments(folder.name, num_train_epochs=1, remove_unused_columns=False, **options)
        trainer = Trainer(model, arguments, collate, _sequences(choice, 64, config.vocab_size))
        trainer.remove_callback(PrinterCallback)
        return torch.tensor(trainer.train().training_loss)

    return step


def _language_training(torch: Any, device: str, model: Any, batch: int) -> Step:
    model.to(device).train()
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], 1e-4)

    def step(choice: int) -> Any:
        losses = []
        for turn in range(3):
            given = _padded(torch, _sequences(choice + turn, batch, model.config.vocab_size))
            given["labels"] = given["input_ids"].masked_fill(given["attention_mask"] == 0, -100)
            loss = model(**{name: x.to(device) for name, x in given.items()}).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return torch.tensor(losses)

    return step


def _lora(torch: Any, device: str) -> Step:
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: Any = {
        "hidden_size": 384,
        "intermediate_size": 1024,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
    }
    base = LlamaForCausalLM(LlamaConfig(vocab_size=8000, num_hidden_layers=6, **sizes))
    lora = LoraConfig(r=8, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return _language_training(torch, device, get_peft_model(base, lora), 4)


def _experts(torch: Any, device: str) -> Step:
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes: Any = {
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    model = MixtralForCausalLM(MixtralConfig(vocab_size=4000, num_hidden_layers=3, **sizes))
    return _language_training(torch, device, model, 4)


def _encode(torch: Any, device: str) -> Step:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(SENTENCE_MODEL, device=device)

    def step(choice: int) -> Any:
        random = np.random.default_rng(choice)
        sentences = [" ".join(random.choice(WORDS, random.integers(4, 30))) for _ in range(96)]
        return torch.from_numpy(model.encode(sentences, show_progress_bar=False))

    return step


def _images(torch: Any, device: str) -> Step:
    from PIL import Image
    from torchvision.transforms import v2

    random = np.random.default_rng(0)
    images = [
        Image.fromarray(random.integers(256, size=(*random.integers(260, 500, 2), 3), dtype=np.uint8))
        for _ in range(32)
    ]
    steps = v2.Compose([
        v2.ToImage(), v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ColorJitter(0.3, 0.3, 0.3),
        v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ])  # fmt: skip

    def step(choice: int) -> Any:
        batches = torch.utils.data.DataLoader(
            images, 16, collate_fn=lambda own: torch.stack([*map(steps, own)])
        )
        return torch.cat([batch.to(device).mean((2, 3)) for batch in batches])

    return step


GENERATE = _workload(f"generate {NEW_TOKENS} tokens smollm2-135m", partial(_generate, CHAT_MODEL), 2)


def workloads(device: str) -> list[Workload]:
    training: dict[str, Any] = {"needs_autograd": True, "draws_random_numbers": True}
    return [
        GENERATE,
        _workload(f"generate {NEW_TOKENS} tokens gpt-2", partial(_generate, "openai-community/gpt2"), 2),
        _workload("trainer bert 8 padded steps", _trainer, 1.3, **training),
        _workload("lora llama 3 padded steps", _lora, 1.3, **training),
        _workload("encode 96 sentences minilm", _encode, 1.5),
        _workload("mixture of experts 3 padded steps", _experts, 1.0, **training),
        _workload("torchvision pipeline 32 images", _images, 1.0, draws_random_numbers=True),
    ]

"""The examples: pretrained models against transformers, their messages, and the plans of generation."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import braze

EXAMPLES = Path(__file__).parent.parent / "examples"
GPT2, RESNET, MINILM = (
    "openai-community/gpt2",
    "timm/resnet18.a1_in1k",
    "sentence-transformers/all-MiniLM-L6-v2",
)
RHYME = "the café cat sat on the mat,\nand the dog dug in the fog.\n"


@pytest.fixture
def example(monkeypatch):
    """Imports a file of examples/ as running one of them would."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, capsys):
    def run_main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *map(str, arguments)])
        example(name).main()
        return capsys.readouterr().out

    return run_main


@pytest.fixture
def transformers():
    return importlib.import_module("transformers")


def downloaded(model, filename="model.safetensors"):
    try:
        return huggingface_hub.hf_hub_download(model, filename)
    except OSError as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


def test_gpt2_writes_what_transformers_does(example, run, transformers, monkeypatch):
    downloaded(GPT2)
    prompt, tokenizer = (
        "The capital of France, café capital of",
        transformers.AutoTokenizer.from_pretrained(GPT2),
    )
    tokens = torch.tensor([tokenizer.encode(prompt)])
    reference = transformers.GPT2LMHeadModel.from_pretrained(GPT2)
    with torch.no_grad():
        logits = reference(tokens).logits[:, -1].numpy()
        text = tokenizer.decode(reference.generate(tokens, max_new_tokens=12, do_sample=False)[0])
    del reference

    model = example("generate_text").load(example("checkpoints").Checkpoint(GPT2))
    monkeypatch.setattr(example("generate_text"), "load", lambda checkpoint: model)
    assert run("generate_text", prompt, "--tokens", 12, "--temperature", 0) == text + "\n"
    with braze.no_grad():
        mine = model(braze.tensor(tokens.tolist()), model.new_caches(tokens.shape[1] + 12))
    np.testing.assert_allclose(mine.numpy(), logits, rtol=1e-5, atol=1e-4)


def test_minilm_gives_the_vectors_of_transformers(run, transformers, tmp_path):
    downloaded(MINILM)
    # The last is longer than the 256 tokens that the model is meant for.
    sentences = ["Hello.", "A naïve café owner plays the guitar, badly.", "and so on " * 100]
    batch = transformers.AutoTokenizer.from_pretrained(MINILM)(
        sentences, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(MINILM)(**batch).last_hidden_state
    means = torch.stack([own[mask.bool()].mean(0) for own, mask in zip(states, batch["attention_mask"])])

    (tmp_path / "more.txt").write_text("\n\n".join(sentences[1:]), encoding="utf-16", newline="\r\n")
    run(
        "embed_sentences", sentences[0], "--file", tmp_path / "more.txt", "--output", tmp_path / "vectors.npy"
    )
    expected = torch.nn.functional.normalize(means).numpy()
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=2e-6)


def test_the_nearest_sentence_is_never_itself(example, capsys):
    vectors = braze.tensor([[1.0, 0.0], [0.0, 1.0], [0.8, 0.6]])
    example("embed_sentences").print_nearest("abc", vectors)
    assert capsys.readouterr().out.splitlines() == [" 0.80  a  ->  c", " 0.60  b  ->  c", " 0.80  c  ->  a"]


def resnet_of_transformers(transformers):
    """transformers' own ResNet-18, holding timm's weights under its names."""
    renames = {
        r"^conv1": "resnet.embedder.embedder.convolution",
        r"^bn1": "resnet.embedder.embedder.normalization",
        r"^layer(\d)": lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers",
        r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
        r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        r"^fc": "classifier.1",
    }
    weights = safetensors.torch.load_file(downloaded(RESNET))
    for theirs, ours in renames.items():
        weights = {re.sub(theirs, ours, name): tensor for name, tensor in weights.items()}
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = transformers.ResNetForImageClassification(config)
    model.load_state_dict(weights)
    return model.eval()


def test_resnet_gives_the_classes_of_transformers(example, run, transformers, tmp_path):
    reference = resnet_of_transformers(transformers)
    photograph = Path(
        importlib.import_module("matplotlib").get_data_path(), "sample_data", "grace_hopper.jpg"
    )
    recipe = json.loads(Path(downloaded(RESNET, "config.json")).read_text())["pretrained_cfg"]
    # The recipe scales this 512 by 600 photograph to a width of 224 / 0.95, then cuts out its centre.
    with Image.open(photograph) as image:
        centre = np.array(image.resize((235, 275), Image.Resampling.BICUBIC))[26:250, 6:230]
    pixels = torch.tensor((centre / 255 - recipe["mean"]) / recipe["std"]).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        logits = reference(pixels).logits

    model, _ = example("classify_image").load(example("checkpoints").Checkpoint(RESNET))
    with braze.no_grad():
        np.testing.assert_allclose(model(braze.tensor(pixels.numpy())).numpy(), logits, rtol=1e-4, atol=1e-4)
    shown = [line.split(maxsplit=1) for line in run("classify_image", photograph).splitlines()[1:]]
    names = (EXAMPLES / "imagenet_classes.txt").read_text().splitlines()
    probabilities, classes = logits[0].softmax(0).topk(5)
    assert [name for _, name in shown] == [names[index] for index in classes]
    assert [float(share[:-1]) for share, _ in shown] == pytest.approx(100 * probabilities.numpy(), abs=0.06)
    assert "military uniform" in [name for _, name in shown]


ON_PYTORCH = "import sys, torch; sys.modules['braze'] = torch; import train_gpt; train_gpt.main()"


def test_the_character_model_learns_and_writes_as_on_pytorch(run, tmp_path):
    (tmp_path / "rhyme.txt").write_text(RHYME * 20, encoding="utf-8")
    options = [tmp_path / "rhyme.txt", "--steps=40", "--context=16", "--layers=1", "--heads=1", "--sample=40"]
    expected = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", ON_PYTORCH, *options], cwd=EXAMPLES, encoding="utf-8"
    )
    assert run("train_gpt", *options) == expected
    assert float(re.search(r"validation loss: (\S+)", expected)[1]) < 0.8 * np.log(len(set(RHYME)))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train_gpt absent.txt", "absent.txt: No such file"),
        ("train_gpt empty", "empty: Is a directory"),
        ("train_gpt short.txt", "characters are too few"),
        ("train_gpt blank.txt", "has no text"),
        ("train_gpt latin.txt", "--encoding cp1252"),
        ("train_gpt short.txt --encoding klingon", "unknown encoding"),
        ("classify_image absent.jpg", "absent.jpg: No such file"),
        ("classify_image short.txt --model empty", "empty: the folder has no config.json"),
        ("embed_sentences --file absent.txt", "absent.txt: No such file"),
        ("embed_sentences alone", "at least two sentences"),
        ("embed_sentences --output absent/vectors.npy", "existing folder"),
        ("embed_sentences --model other", "needs model_type to be 'bert', not 't5'"),
        ("generate_text --model ./no/such/folder", "no such folder"),
        ("generate_text --model nobody/nothing", "nobody/nothing: no such folder, and config.json cannot be"),
        ("generate_text --model broken", "broken: cannot read config.json"),
    ],
)
def test_a_missing_file_or_model_gets_one_line(run, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for folder in ("empty", "other", "broken"):
        Path(folder).mkdir()
    Path("other/config.json").write_text('{"model_type": "t5"}')
    Path("broken/config.json").write_text("{")
    Path("short.txt").write_text(RHYME, encoding="utf-8")
    Path("latin.txt").write_text(RHYME, encoding="cp1252")
    Path("blank.txt").write_text(" \n\n")
    with pytest.raises(SystemExit) as exit:
        run(*command.split())
    assert message in exit.value.code
    assert "\n" not in exit.value.code


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_text_reads_the_same_however_it_was_saved(example, tmp_path, encoding, newline):
    (tmp_path / "saved.txt").write_text(RHYME, encoding=encoding, newline=newline)
    assert example("inputs").read_text(tmp_path / "saved.txt", "utf-8") == RHYME


class GrowingCache:
    def __init__(self):
        self.entries = None

    def extend(self, keys, values, start):
        new = keys, values
        self.entries = [braze.cat(pair, dim=2) for pair in zip(self.entries, new)] if start else new
        return self.entries


@pytest.mark.parametrize("preallocated", [True, False], ids=["preallocated", "cat"])
@pytest.mark.usefixtures("fused")
def test_generating_200_tokens_builds_at_most_6_plans(example, preallocated):
    gpt = example("models.gpt")
    braze.manual_seed(0)
    model = gpt.GPT(gpt.Config(vocabulary=97, context=256, width=48, heads=3, layers=2)).eval()
    # Fresh embeddings are so small that the model would repeat one token.
    model.wpe.weight.data *= 50
    braze.realize(*model.parameters())
    if not preallocated:
        model.new_caches = lambda length: [GrowingCache() for _ in model.h]
    prompt = [5, 3, 8, 13, 21]

    # Plans that earlier tests left behind would lower the count.
    importlib.import_module("braze.runtime.realize").forget_plans()
    before = braze.debug.counters().plans_built
    tokens = list(model.generate(prompt, 200))
    assert 0 < braze.debug.counters().plans_built - before <= 6

    # With no cache at all, each chosen token is again the likeliest.
    with braze.no_grad():
        logits = model(braze.tensor([prompt + tokens[:-1]]))[0, len(prompt) - 1 :].numpy()
    np.testing.assert_allclose(logits[range(200), tokens], logits.max(1), atol=1e-6)
    assert len(set(tokens)) > 5

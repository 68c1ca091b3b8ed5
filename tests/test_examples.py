"""The examples: what pretrained models print, the messages, and the plans of generation.

The pretrained models' expected outputs are those of the same scripts on PyTorch 2.13.
"""

import importlib
import json
import multiprocessing
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import braze
from tests import example_process
from tests.example_process import EXAMPLES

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


@pytest.fixture(scope="module")
def process():
    """One for all the tests, since importing the libraries takes seconds."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), example_process.start) as pool:
        yield pool


@pytest.fixture
def run(process, tmp_path):
    return lambda *command: process.submit(example_process.run_main, tmp_path, *command).result()


def downloaded(model, folder, *more):
    """A folder that holds only the files that the manual asks for."""
    for filename in ("config.json", "model.safetensors", *more):
        try:
            path = huggingface_hub.hf_hub_download(model, filename)
        except OSError as error:
            pytest.skip(f"{model} cannot be downloaded: {error}")
        (folder / filename).parent.mkdir(parents=True, exist_ok=True)
        (folder / filename).symlink_to(path)
    return folder


def test_gpt2_writes_what_it_does_on_pytorch(run, tmp_path):
    downloaded(GPT2, tmp_path / "gpt2", "tokenizer.json")
    prompt = "The capital of France, café capital of"
    text, count = run("generate_text", prompt, "--tokens=5", "--temperature=0", "--model=gpt2")
    assert text == f"{prompt} Paris, is the most\n"
    assert count.startswith("5 tokens in ")
    assert run("generate_text", "", "--tokens=4")[0] == "The new version of\n"


def test_minilm_gives_the_vectors_that_it_does_on_pytorch(run, tmp_path):
    more = "tokenizer.json", "sentence_bert_config.json", "1_Pooling/config.json"
    folder = downloaded(MINILM, tmp_path / "minilm", *more)
    # The last is longer than the 256 tokens that the model is meant for.
    sentences = ["Hello.", "A naïve café owner plays the guitar, badly.", "and so on " * 100]
    (tmp_path / "more.txt").write_text("\n\n".join(sentences[1:]), encoding="utf-16", newline="\r\n")
    printed = run(
        "embed_sentences", sentences[0], "--file=more.txt", "--output=vectors.npy", "--model", folder
    )
    assert printed == ("saved 3 vectors of 384 values to vectors.npy\n", "1 cut to 256 tokens\n")
    expected = [
        [-0.0734326, 0.0739821, -0.1111994, 0.0051798],
        [0.0833435, 0.0327994, 0.0041020, 0.0252570],
        [-0.0576971, 0.0136724, 0.0323292, 0.0971602],
    ]
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy")[:, ::96], expected, atol=2e-6)

    assert run("embed_sentences")[0].splitlines() == [
        " 0.54  A man is playing the guitar.  ->  Someone strums an instrument.",
        " 0.61  The stock market fell sharply today.  ->  Share prices dropped this morning.",
        " 0.54  Someone strums an instrument.  ->  A man is playing the guitar.",
        " 0.61  Share prices dropped this morning.  ->  The stock market fell sharply today.",
    ]

    # transformers alone would give the layer that the file lacks random weights.
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").unlink()
    (folder / "config.json").write_text(json.dumps({**settings, "num_hidden_layers": 7}))
    with pytest.raises(SystemExit, match="the weights do not fit config.json: encoder.layer.6"):
        run("embed_sentences", "--model", folder)


def test_resnet_gives_the_classes_that_it_does_on_pytorch(run, tmp_path):
    folder = downloaded(RESNET, tmp_path / "resnet")
    photograph = Path(
        importlib.import_module("matplotlib").get_data_path(), "sample_data", "grace_hopper.jpg"
    )
    heading, *lines = run("classify_image", photograph)[0].splitlines()
    assert heading == str(photograph)
    shares, names = zip(*(line.split("%  ") for line in lines))
    assert names == ("bow tie", "suit", "military uniform", "cornet", "Windsor tie")
    assert list(map(float, shares)) == pytest.approx([60.9, 19.8, 4.0, 2.6, 1.3], abs=0.06)
    assert run("classify_image", photograph, "--model", folder, "--top=1")[0].splitlines()[1:] == lines[:1]


ON_PYTORCH = "import sys, torch; sys.modules['braze'] = torch; import train_gpt; train_gpt.main()"


def test_the_character_model_learns_and_writes_as_on_pytorch(run, tmp_path):
    (tmp_path / "rhyme.txt").write_text(RHYME * 20, encoding="utf-8")
    options = [tmp_path / "rhyme.txt", "--steps=40", "--context=16", "--layers=1", "--heads=1", "--sample=40"]
    expected = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", ON_PYTORCH, *options], cwd=EXAMPLES, encoding="utf-8"
    )
    assert run("train_gpt", *options)[0] == expected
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
        ("classify_image short.txt --model other", "needs one of timm's models"),
        ("embed_sentences --file absent.txt", "absent.txt: No such file"),
        ("embed_sentences alone", "at least two sentences"),
        ("embed_sentences --output absent/vectors.npy", "existing folder"),
        ("embed_sentences --model other", "needs model_type to be 'bert', not 't5'"),
        ("generate_text --model ./no/such/folder", "no such folder"),
        ("generate_text --model nobody/nothing", "nobody/nothing: no such folder, and config.json cannot be"),
        ("generate_text --model other", "other: cannot read the model"),
        ("generate_text --model broken", "broken: cannot read config.json"),
    ],
)
def test_a_missing_file_or_model_gets_one_line(run, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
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

"""The manual's snippets run, and print what it says they print.

A page's `python` blocks run in order, in one namespace. If the next block is `text`, it is the output.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import braze

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MEASURED = re.compile(r"[\d.]+ ?(?:[um]?s\b|%|GFLOP/s|GB/s)|(?<=median of )\d+|\d+\.\d+$|---+", re.MULTILINE)
# Each block is saved as example.py in its turn, since messages quote the user's lines.
DRIVER = """
import ast, linecache, pathlib, sys
namespace = {"__name__": "__main__", "braze": __import__("braze")}  # A skipped block may have imported it.
for source in ast.literal_eval(sys.stdin.read()):
    pathlib.Path("example.py").write_text(source)
    linecache.clearcache()
    exec(compile(source, "example.py", "exec"), namespace)
    print("\\f", end="")
"""


def snippets(page):
    """Each block of Python that this machine can run, with its output or None."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (source, output if next_kind == "text" else None)
        for (kind, source), (next_kind, output) in zip(blocks, [*blocks[1:], ("", "")])
        if kind == "python" and ('"cuda"' not in source or braze.cuda.is_available())
    ]


def outputs_of(sources, folder):
    command = [sys.executable, "-c", DRIVER]
    result = subprocess.run(command, input=repr(sources), cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout.split("\f")[:-1]


def words(text):
    return [line.split() for line in MEASURED.sub("?", text).strip().splitlines()]


@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```python" in x.read_text("utf-8")], ids=lambda x: x.name
)
def test_snippets_print_what_the_page_shows(page, tmp_path):
    if not (own := snippets(page)):
        pytest.skip("its snippets need a GPU")
    for (source, shown), printed in zip(
        own, outputs_of([source for source, _ in own], tmp_path), strict=True
    ):
        assert shown is None or words(printed) == words(shown), f"{source}\nprinted:\n{printed}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", re.sub(r"`[^`]*`", "", text)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    for path in re.findall(r"`((?:frontend|runtime|backends|ir|tests)/[\w/]+\.py)`", text):
        assert (ROOT / path).exists(), path

"""The wheel is complete, and the layers depend on each other in one direction only."""

import ast
import shutil
import subprocess
import sys
import zipfile
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Top layer first. A layer may import only itself and those below it.
PACKAGES = {"frontend": "braze", "runtime": "braze.runtime", "backends": "braze.backends", "ir": "braze.ir"}
LAYERS = list(PACKAGES)


def modules(layer):
    """Each source file of a layer, with the path that it installs at."""
    package = Path(*PACKAGES[layer].split("."))
    return {path: package / path.relative_to(ROOT / layer) for path in sorted((ROOT / layer).rglob("*.py"))}


def imported_names(source, package):
    """The absolute name of everything that the source imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def imports(layer):
    return [
        (str(path.relative_to(ROOT)), name)
        for path, installed in modules(layer).items()
        for name in imported_names(path.read_text(encoding="utf-8"), ".".join(installed.parent.parts))
    ]


def within(name, package):
    return name == package or name.startswith(f"{package}.")


def layer_of(name):
    # The frontend's package contains the others, so it is tried last.
    return next((layer for layer in reversed(LAYERS) if within(name, PACKAGES[layer])), None)


def test_wheel_holds_every_module(tmp_path):
    # A copy, because leftovers of an earlier build could hide a package missing from pyproject.toml.
    source = tmp_path / "source"
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, source / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build, tmp_path], cwd=source, check=True)

    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.endswith(".py")}
    assert packed == {installed.as_posix() for layer in LAYERS for installed in modules(layer).values()}


@pytest.mark.parametrize("layer", LAYERS)
def test_source_never_imports_torch(layer):
    assert [(path, name) for path, name in imports(layer) if within(name, "torch")] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    above = LAYERS[: LAYERS.index(layer)]
    assert [(path, name) for path, name in imports(layer) if layer_of(name) in above] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_are_imported_through_braze(layer):
    """`import ir` works from a checkout, but loads a second copy there and fails once installed."""
    assert [(path, name) for path, name in imports(layer) if name.partition(".")[0] in LAYERS] == []


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("import braze", "frontend"),
        ("from braze import Tensor", "frontend"),
        ("from braze import runtime", "runtime"),
        ("from ...backends.llvm import emit", "backends"),
        ("def late():\n    from .. import graph", "ir"),
        ("import numpy", None),
    ],
)
def test_each_form_of_import_is_placed_in_its_layer(source, layer):
    assert [layer_of(name) for name in imported_names(source, "braze.ir.passes")] == [layer]

"""The wheel is complete, and the layers depend on each other in one direction only."""

import ast
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, because leftovers of an earlier build could hide a package missing from pyproject.toml."""
    copy = tmp_path_factory.mktemp("source")
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, copy / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build, folder], cwd=source, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    return f"git+{source.as_uri()}"


def link_requirements(distribution, extra, site):
    """Put what a distribution declares, and nothing else, into `site`, without needing a network."""
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            needed = metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(needed.locate_file(name))
            link_requirements(needed, "", site)


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_install_trains_the_demo_and_writes_a_report(origin, request, tmp_path):
    """The interpreter sees neither the checkout nor PyTorch, and no program is on its PATH."""
    site, page = tmp_path / "site", tmp_path / "out.html"
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, request.getfixturevalue(origin)], check=True
    )
    link_requirements(next(metadata.distributions(name="braze", path=[str(site)])), "demo", site)
    assert not (site / "torch").exists()

    script = shutil.copy(ROOT / "examples" / "digits.py", tmp_path)
    command = [sys.executable, "-S", "-m", "braze", "run", "--report", page, script]
    environment = {"PYTHONPATH": str(site), "PATH": str(tmp_path), "BRAZE_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "accuracy: 9" in result.stdout, result.stderr
    assert all(
        text in page.read_text() for text in ("linear_backward", "optimizer.step()", "install Graphviz")
    )


def test_wheel_holds_every_module(wheel):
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

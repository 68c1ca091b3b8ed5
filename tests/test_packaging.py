"""The wheel is complete, and the layers depend on each other in one direction only."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path

import networkx as nx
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


USERS_SCRIPT = """
import braze as torch
import braze.nn.functional as F
from braze import nn

t = torch.randn(2, 3, requires_grad=True)
reveal_type(t.softmax(0))
reveal_type(torch.max(t, dim=1))
reveal_type((t @ t.T + 1).sum().size())
model = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
loss: torch.Tensor = F.cross_entropy(model(t.float()), torch.tensor([0, 1]))
loss.backward()
with torch.no_grad():
    t[0].add_(torch.cat([t[:1, 0], t[1, 1:]]), alpha=2)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(t), batch_size=2)
values, indices = t.sort(descending=True)
t.sofmax(0)
torch.sofmax(t, 0)
F.rellu(t)
t.softmax("last")
"""


def test_a_users_script_type_checks_against_the_wheel(wheel, tmp_path):
    """mypy reads the packages on an interpreter's path as installed ones, which need `py.typed`."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "script.py"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    lines = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout.splitlines()
    revealed = [line.rpartition(".")[2].strip('"]') for line in lines if "Revealed" in line]
    assert revealed == ["Tensor", "max", "Size"], lines
    last = USERS_SCRIPT.count("\n")
    assert [int(line.split(":")[1]) for line in lines if ": error:" in line] == [
        *range(last - 3, last + 1)
    ], lines


ROOMS = ["braze.core.tensor", "braze.core.recording", "braze.core.backward"]


@pytest.mark.parametrize("room", ROOMS)
def test_the_engine_imports_only_what_lies_below(room):
    below = [*ROOMS[: ROOMS.index(room) + 1], *list(PACKAGES.values())[1:]]
    folder = room.replace("braze", "frontend").replace(".", "/")
    own = [(path, name) for path, name in imports("frontend") if path.startswith(folder) and layer_of(name)]
    assert own and [(path, name) for path, name in own if not any(within(name, x) for x in below)] == []


def test_the_engine_has_no_circle_of_imports():
    graph = nx.DiGraph()
    for path, installed in modules("frontend").items():
        if installed.parts[1] == "core":
            # What only type checkers import is left out.
            source = re.sub(
                r"(?m)^if TYPE_CHECKING:\n(    .*\n)+(else:\n    .*\n)?", "", path.read_text("utf-8")
            )
            module = ".".join(installed.with_suffix("").parts)
            for name in imported_names(source, module.rpartition(".")[0]):
                graph.add_edges_from([(module, name), (module, name.rpartition(".")[0])])
    assert len(graph) > 100 and list(nx.simple_cycles(graph)) == []


def test_the_top_holds_only_pytorchs_names_and_ours():
    import torch

    names = {path.stem for path in (ROOT / "frontend").iterdir() if path.suffix == ".py" or path.is_dir()}
    theirs = {path.stem for path in Path(torch.__file__).parent.iterdir()} | {"_C", "__main__", "__pycache__"}
    assert names - theirs == {"compat", "core", "debug", "extend", "ops"}


def test_only_the_registry_attaches_to_tensor():
    attaching = re.compile(r"setattr\((braze\.)?Tensor\b|\bTensor\.\w+ = ")
    assert [path.name for path in modules("frontend") if attaching.search(path.read_text("utf-8"))] == [
        "registry.py"
    ]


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

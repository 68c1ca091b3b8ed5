"""The ways to make `torch` be braze: the command, `install`, and an environment's own `torch`."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.test_programs import run, script

SHOW = "import sys, torch; print(torch.float32, torch.__version__.split('+')[1][:5], sys.argv[1:])"


@pytest.mark.parametrize(
    "how", [["-m", "shown"], ["-mshown"], ["-c", SHOW], ["shown.py"], ["--", "shown.py"]]
)
def test_each_kind_of_program_gets_its_arguments(how, tmp_path):
    script(tmp_path, SHOW, "shown.py")
    result = run(tmp_path, *how, "-h", "--", "--check")
    assert result.stdout == "torch.float32 braze ['-h', '--', '--check']\n", result.stderr


@pytest.mark.parametrize("how", [["-m", "failing"], ["-m", "absent"], ["-c", "import failing"], ["-c", "("]])
def test_modules_and_code_start_and_end_as_under_python(how, tmp_path):
    script(tmp_path, "import sys\nprint(__name__, sys.argv, sys.path[0])\nraise KeyError(3)", "failing.py")
    got, want = run(tmp_path, *how), run(tmp_path, *how, runner=())
    assert (got.returncode, got.stdout) == (want.returncode, want.stdout)
    assert got.stderr.splitlines()[-1] == want.stderr.splitlines()[-1] and "runner.py" not in got.stderr


def test_run_may_be_left_out(tmp_path):
    assert run(tmp_path, script(tmp_path, SHOW), runner=("-m", "braze")).stdout == "torch.float32 braze []\n"


def test_an_installed_command_and_its_workers(tmp_path):
    script(tmp_path, "import torch\ndef test_it():\n    assert 'braze' in torch.__version__", "test_it.py")
    result = run(tmp_path, "pytest", "-q", "-n", "1")
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


def test_a_command_that_is_not_python_passes_it_on(tmp_path):
    script(tmp_path, SHOW, "shown.py")
    script(tmp_path, f'#!/bin/sh\n"{sys.executable}" shown.py "$@"; exit 5', "job").chmod(0o755)
    result = run(tmp_path, "./job", "a")
    assert (result.returncode, result.stdout) == (5, "torch.float32 braze ['a']\n")
    assert run(tmp_path, "--check", "./job").returncode == run(tmp_path).returncode == 2


@pytest.mark.parametrize("start", ["braze.install()", "braze.load_ipython_extension(None)"])
def test_install_reaches_what_is_loaded_and_children(start, tmp_path):
    source = f"""
        import braze, braze.distributions, subprocess, sys
        from importlib import metadata
        {start}
        braze.install()
        import torch
        assert torch is braze and metadata.version("torch") == str(torch.__version__)
        assert torch.__name__ == "torch"
        assert torch.distributions.Normal.__module__ == "torch.distributions.normal"
        subprocess.run([sys.executable, "-c", {SHOW!r}])
        subprocess.run([sys.executable, "-c", "import sys; print('braze' in sys.modules)"])
    """
    result = run(tmp_path, script(tmp_path, source), runner=())
    assert result.stdout == "torch.float32 braze []\nFalse\n", result.stderr


def test_install_comes_too_late_after_pytorch(tmp_path):
    script(tmp_path, "", "torch.py")
    assert (
        "already been imported"
        in run(tmp_path, "-c", "import torch, braze; braze.install()", runner=()).stderr
    )


def test_joblibs_workers_take_functions_and_layers(tmp_path):
    pytest.importorskip("joblib")
    source = """
        import joblib, torch
        def work(layer, x):
            return layer(x), "braze" in torch.__version__
        print(*joblib.Parallel(2)(joblib.delayed(work)(torch.nn.ReLU(), torch.tensor(x)) for x in (-1, 2)))
    """
    result = run(tmp_path, script(tmp_path, source))
    assert result.stdout == "(tensor(0), True) (tensor(2), True)\n", result.stderr


@pytest.fixture
def environment(tmp_path):
    """Return a new environment's packages, and a way to run its Python. It borrows all but PyTorch."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("torch") and entry.name != "__pycache__":
            (packages / entry.name).symlink_to(entry)

    def python(*arguments):
        command = [tmp_path / "env" / "bin" / "python", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    return packages, python


@pytest.mark.parametrize("undo", [["braze", "disable"], ["pip", "uninstall", "-y", "torch"]], ids=" ".join)
def test_enabling_an_environment_and_undoing_it(undo, environment):
    packages, python = environment
    before = set(os.listdir(packages))
    assert python("-m", "braze", "enable").returncode == python("-m", "braze", "enable").returncode == 0
    assert python("-c", "import torch.nn;" + SHOW).stdout == "torch.float32 braze []\n"
    assert "already satisfied" in python("-m", "pip", "install", "--no-index", "torch==2.13.0").stdout
    assert python("-m", *undo).returncode == 0
    assert set(os.listdir(packages)) - {"__pycache__"} == before


def test_enabling_refuses_where_pytorch_is_installed(environment):
    packages, python = environment
    (packages / "torch").mkdir()
    (packages / "torch" / "__init__.py").write_text("real = True")
    result = python("-m", "braze", "enable")
    assert result.returncode == 2 and "PyTorch is installed" in result.stderr
    python("-m", "braze", "disable")
    assert (packages / "torch" / "__init__.py").read_text() == "real = True"

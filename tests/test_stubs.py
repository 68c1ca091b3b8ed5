"""What editors and `help()` see."""

import inspect
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import braze
from braze.core.recording import registry
from tools.stubs import public_names

ROOT = Path(__file__).parent.parent
PACKAGES = [braze, braze.nn.functional, braze.linalg, braze.special]


def test_the_stubs_are_fresh():
    """In a new process, since other tests publish operations of their own."""
    program = "import tools.stubs as s; print([x for x, new in s.stubs().items() if x.read_text() != new])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT) == b"[]\n", "run `make stubs`"


def functions():
    named = {f"{own.__name__}.{name}": getattr(own, name) for own in PACKAGES for name in public_names(own)}
    named |= {f"Tensor.{name}": member for name, member in registry.members.items() if name[0] != "_"}
    routines = {name: x for name, x in named.items() if inspect.isroutine(x) or isinstance(x, property)}
    return {
        name: x
        for name, x in routines.items()
        if getattr(x, "__module__", "braze").startswith(("braze", "torch"))
    }


def test_every_public_function_has_a_sentence():
    assert len(functions()) > 1400
    assert [name for name, function in functions().items() if not function.__doc__] == []


def test_signatures_speak_of_tensors():
    texts = {name: str(inspect.signature(x)) for name, x in functions().items() if inspect.isroutine(x)}
    assert {name: text for name, text in texts.items() if "Value" in text or "Operand" in text} == {}
    assert "softmax(input: 'Tensor', dim: 'int'" in pydoc.plain(pydoc.render_doc(braze.softmax))


def test_a_shell_completes_names_that_load_late():
    assert {"softmax", "nn", "save", "conv2d"} <= set(dir(braze))
    names = {}
    exec("from braze import *", names)
    assert "softmax" in names and "ops" not in names


@pytest.mark.parametrize("name", ["layout", "device", "size", "dtype"])
def test_no_module_has_the_name_of_a_class(name):
    with pytest.raises(ModuleNotFoundError):
        __import__(f"braze.{name}")

"""Programs on libraries that are built on PyTorch. Beside each is what it printed there.

`make test-libraries` runs them at the pinned versions, with and without PyTorch.
"""

from pathlib import Path

import pytest

from tests.test_programs import assert_prints_as_recorded

pytestmark = pytest.mark.libraries
PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_prints_what_pytorch_prints(program, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    assert_prints_as_recorded(program, tmp_path)

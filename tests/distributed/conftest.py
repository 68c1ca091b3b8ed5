import textwrap

import pytest


@pytest.fixture
def script(tmp_path):
    def write(source):
        start = "import os, signal, sys, time, torch, torch.distributed as dist\n"
        (tmp_path / "script.py").write_text(start + textwrap.dedent(source))
        return tmp_path / "script.py"

    return write

"""The coverage table in the docs claims no name that braze lacks."""

import re

from tests.coverage_table import GENERATED, PAGE, table


def absent_names(text):
    lists = re.findall(r"^- `([\w.]+)`: ([\w,\s]+)", text, re.MULTILINE)
    return {f"{space}.{name}" for space, names in lists for name in re.findall(r"\w+", names)}


def test_every_absent_name_is_listed():
    absent = absent_names(table())
    assert "torch.quantize_per_tensor" in absent
    assert absent <= absent_names(GENERATED.search(PAGE.read_text())[0])

"""Count PyTorch's public names that braze has, and write the table in docs/compatibility.md.

python -m tests.coverage_table
"""

import functools
import inspect
import re
import textwrap
from pathlib import Path

import torch

import braze

PAGE = Path(__file__).parent.parent / "docs" / "compatibility.md"
GENERATED = re.compile(r"(?<=<!-- coverage -->\n).*?(?=<!-- end -->)", re.DOTALL)
NAMESPACES = (
    "", "Tensor", "nn", "nn.Module", "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn", "optim",
    "optim.lr_scheduler", "utils.data", "autograd", "func", "amp", "linalg", "special", "signal.windows",
    "distributions", "testing",
)  # fmt: skip


def public_names(path):
    """Return a namespace's documented functions and classes, less what it imports for its own use."""
    space = functools.reduce(getattr, filter(None, path.split(".")), torch)
    if inspect.isclass(space):
        return [name for name in dir(space) if name[0] != "_" and callable(getattr(space, name))]
    names = []
    for name in getattr(space, "__all__", None) or dir(space):
        member = getattr(space, name, None)
        if name[0] != "_" and (inspect.isroutine(member) or inspect.isclass(member)) and member.__doc__:
            home = member.__module__ or "torch"
            own = home.startswith(space.__name__) if inspect.isclass(member) else home.startswith("torch")
            if own:
                names.append(name)
    return sorted(set(names))


def provides(path, name):
    member = getattr(functools.reduce(getattr, filter(None, path.split(".")), braze), name, None)
    refuses = getattr(member, "__annotations__", {}).get("return") == "NoReturn"
    return member is not None and not refuses


def table():
    rows, lists = ["| Namespace | In PyTorch | In braze | Share |", "|---|---:|---:|---:|"], []
    for path in NAMESPACES:
        names, title = public_names(path), f"`{f'torch.{path}'.rstrip('.')}`"
        absent = [name for name in names if not provides(path, name)]
        present = len(names) - len(absent)
        rows.append(f"| {title} | {len(names)} | {present} | {100 * present // len(names)}% |")
        if absent:
            lists += textwrap.wrap(f"- {title}: {', '.join(absent)}", 110, subsequent_indent="  ")
    return "\n".join(
        [*rows, "", "<details><summary>The absent names</summary>", "", *lists, "", "</details>", ""]
    )


if __name__ == "__main__":
    PAGE.write_text(GENERATED.sub(lambda _: table(), PAGE.read_text()))
    print(GENERATED.search(PAGE.read_text())[0])

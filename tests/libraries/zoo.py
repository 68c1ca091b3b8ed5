"""Compare outputs and gradients with PyTorch's on models drawn at random from `transformers` and `timm`.

    python -m tests.libraries.zoo [transformers] [timm] [--seed 0] [--count 100] [-k PATTERN] [--resume]

A draw that PyTorch cannot build or run in a small form is replaced by the next. PyTorch's results are kept in
`build/zoo`, some gigabytes of them; delete it after changing how models are made.
"""

import argparse
import collections
import importlib
import json
import os
import pickle
import re
import sys
import time
import traceback
import warnings
from pathlib import Path

from tests.libraries import sides

LIBRARIES = ("transformers", "timm")
REQUIRED = 0.95


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def record_all(library, measuring, folder, options):
    """On PyTorch: a record for each draw, or the reason why it has none."""
    drawn = {}
    for name in library.draw(options.seed):
        record, refusal = folder / f"{name}.record", folder / f"{name}.refusal"
        if not record.exists() and not refusal.exists():
            refusal.write_text("the process died")
            try:
                record.write_bytes(pickle.dumps(measuring.record(library, name, options.seed)))
                refusal.unlink()
            except Exception as error:
                refusal.write_text(summary(error))
                print(f"{name}: replaced: {summary(error)}", flush=True)
        drawn[name] = not refusal.exists()
        if sum(drawn.values()) == options.count:
            break
    (folder / f"first-{options.count}.json").write_text(json.dumps(drawn))


def check_all(library, measuring, folder, options):
    """On braze: a verdict for each record that lacks one."""
    for name in chosen(folder, options):
        verdict = folder / f"{name}.verdict"
        if verdict.exists():
            continue
        verdict.write_text("crashes: the process died")
        record, start = pickle.loads((folder / f"{name}.record").read_bytes()), time.process_time()
        try:
            share, words = measuring.check(library, record)
            verdict.write_text(f"{'matches' if share <= 1 else 'differs'}: {record['recipe'][0]}: {words}")
        except Exception as error:
            verdict.write_text(f"raises: {record['recipe'][0]}: {summary(error)}")
            traceback.print_exc(limit=-4)
        print(f"{name} {verdict.read_text()} ({time.process_time() - start:.0f} s)", flush=True)


def draws(folder, options):
    return json.loads((folder / f"first-{options.count}.json").read_text())


def chosen(folder, options):
    return [name for name, usable in draws(folder, options).items() if usable and re.search(options.k, name)]


def persist(side, library, folder, options):
    """Run a side, and again past any model that takes its process down."""
    arguments = [library, "--seed", options.seed, "--count", options.count, "-k", options.k]
    while True:
        before = set(folder.iterdir())
        if sides.run_on(side, __spec__.name, *arguments) == 0:
            return
        if set(folder.iterdir()) == before:
            sys.exit(f"the run on {side} failed")


def score(library, folder, options):
    if not (folder / f"first-{options.count}.json").exists():
        persist("torch", library, folder, options)
    paths = [folder / f"{name}.verdict" for name in chosen(folder, options)]
    for path in [] if options.resume else paths:
        path.unlink(missing_ok=True)
    persist("braze", library, folder, options)
    counts = collections.Counter()
    for path in paths:
        counts[path.read_text().partition(":")[0]] += 1
        if not path.read_text().startswith("matches"):
            print(path.stem, path.read_text())
    replaced = list(draws(folder, options).values()).count(False)
    print(f"{library}, seed {options.seed}: {dict(counts)} of {len(paths)}; {replaced} draws were replaced")
    return counts["matches"] >= REQUIRED * len(paths) and not counts["differs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES, help=", ".join(LIBRARIES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("-k", default="", metavar="PATTERN", help="check only the draws whose names match")
    parser.add_argument("--resume", action="store_true", help="keep the verdicts of an earlier run")
    parser.add_argument("--side", choices=sides.SIDES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # A few default configurations would fetch a backbone's.
    passed = True
    for name in options.libraries:
        folder = Path(sides.ROOT, "build", "zoo", f"{name}-{options.seed}")
        folder.mkdir(parents=True, exist_ok=True)
        if options.side:
            sides.enter(options.side)
            warnings.simplefilter("ignore")
            modules = [importlib.import_module(f"tests.libraries.{x}") for x in (f"tiny_{name}", "measuring")]
            (record_all if options.side == "torch" else check_all)(*modules, folder, options)
        else:
            passed &= score(name, folder, options)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

"""Compare outputs and gradients with PyTorch's on models drawn at random from `transformers` and `timm`.

    python -m tests.libraries.zoo [transformers] [timm] [--seed 0] [--count 100] [-k PATTERN] [--resume]

Where a ReLU's input is zero to within rounding, either library may take either slope, and gradients part.
So a model whose outputs match and whose gradients do not is tried on other inputs, and counted apart if it
then matches.

A draw that PyTorch cannot build or run in a small form is replaced by the next. PyTorch's results are kept in
`build/zoo`, some gigabytes of them; delete it after changing how models are made.
"""

import argparse
import collections
import gc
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
FURTHER_INPUTS = 2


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


def record_again(library, measuring, folder, options):
    """On PyTorch: records on other inputs, for the models whose gradients differ."""
    for name in doubtful(folder, options):
        record = pickle.loads((folder / f"{name}.record").read_bytes())
        further = [measuring.record_again(library, record, 1 + seed) for seed in range(FURTHER_INPUTS)]
        (folder / f"{name}.further").write_bytes(pickle.dumps(further))


def check_all(library, measuring, folder, options):
    """On braze: a verdict for each record that lacks one."""
    for name in chosen(folder, options):
        verdict = folder / f"{name}.verdict"
        if verdict.exists():
            continue
        verdict.write_text("crashes: the process died")
        record, start = pickle.loads((folder / f"{name}.record").read_bytes()), time.process_time()
        try:
            over, words = measuring.check(library, record)
            kind = "gradients differ" if over else "matches"
            if any(tensor.startswith("output") for tensor in over):
                kind = "outputs differ"
            elif over and (path := folder / f"{name}.further").exists():
                matched = any(not measuring.check(library, x)[0] for x in pickle.loads(path.read_bytes()))
                kind = "matches on other inputs" if matched else kind
        except Exception as error:
            kind, words = "raises", summary(error)
            traceback.print_exc(limit=-4)
        verdict.write_text(f"{kind}: {record['recipe'][0]}: {words}")
        print(f"{name} {verdict.read_text()} ({time.process_time() - start:.0f} s)", flush=True)


STEPS = {step.__name__: step for step in (record_all, record_again, check_all)}


def draws(folder, options):
    return json.loads((folder / f"first-{options.count}.json").read_text())


def chosen(folder, options):
    return [name for name, usable in draws(folder, options).items() if usable and re.search(options.k, name)]


def verdicts(folder, options):
    return {name: (folder / f"{name}.verdict").read_text() for name in chosen(folder, options)}


def doubtful(folder, options):
    differing = [name for name, x in verdicts(folder, options).items() if x.startswith("gradients differ")]
    return [name for name in differing if not (folder / f"{name}.further").exists()]


def persist(side, step, library, folder, options):
    """Run a step, and again past any model that takes its process down."""
    arguments = [library, "--step", step, "--seed", options.seed, "--count", options.count, "-k", options.k]
    while True:
        before = set(folder.iterdir())
        if sides.run_on(side, __spec__.name, *arguments) == 0:
            return
        if set(folder.iterdir()) == before:
            sys.exit(f"the run on {side} failed")


def check(names, library, folder, options):
    for name in names:
        (folder / f"{name}.verdict").unlink(missing_ok=True)
    persist("braze", "check_all", library, folder, options)


def score(library, folder, options):
    if not (folder / f"first-{options.count}.json").exists():
        persist("torch", "record_all", library, folder, options)
    check([] if options.resume else chosen(folder, options), library, folder, options)
    if names := doubtful(folder, options):
        persist("torch", "record_again", library, folder, options)
        check(names, library, folder, options)
    counts = collections.Counter()
    for name, verdict in verdicts(folder, options).items():
        counts[verdict.partition(":")[0]] += 1
        if not verdict.startswith("matches:"):
            print(name, verdict)
    replaced = list(draws(folder, options).values()).count(False)
    print(
        f"{library}, seed {options.seed}: {dict(counts)} of {counts.total()}; {replaced} draws were replaced"
    )
    matching = counts["matches"] + counts["matches on other inputs"]
    return matching >= REQUIRED * counts.total() and not any("differ" in kind for kind in counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES, help=", ".join(LIBRARIES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("-k", default="", metavar="PATTERN", help="check only the draws whose names match")
    parser.add_argument("--resume", action="store_true", help="keep the verdicts of an earlier run")
    parser.add_argument("--side", choices=sides.SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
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
            gc.freeze()  # Or each collection walks the whole library.
            STEPS[options.step](*modules, folder, options)
        else:
            passed &= score(name, folder, options)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

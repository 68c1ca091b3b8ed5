"""`python -m braze run SCRIPT [ARGS]`."""

import os
import sys

from braze.runner import run_script

USAGE = "usage: python -m braze run SCRIPT [ARGS]\n\nRun a PyTorch script with `torch` resolving to braze."

if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv[1:3]):
        print(USAGE)
    elif len(sys.argv) < 3 or sys.argv[1] != "run":
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    elif not os.path.isfile(sys.argv[2]):
        print(f"braze: can't open file {sys.argv[2]!r}: no such file", file=sys.stderr)
        sys.exit(2)
    else:
        run_script(sys.argv[2], sys.argv[3:])

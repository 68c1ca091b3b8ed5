"""This `torch` is braze. `braze.install()` lends it to child processes, and `braze enable` copies it."""

import sys

try:
    import braze
except ModuleNotFoundError as error:
    if error.name != "braze":
        raise
    raise ImportError(
        f"{__file__} makes torch be braze, which {sys.executable} lacks. "
        "Install braze there, or take this package off its path"
    ) from None

sys.modules[__name__] = braze
braze.install()

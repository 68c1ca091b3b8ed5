"""The toolkits that braze was built against: none, since it generates its kernels as it runs."""

import braze

cuda = hip = xpu = None
debug = False


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return str(braze.__version__)

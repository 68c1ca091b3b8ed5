"""Print each kernel's time against its floor, for one piece of work of each kind.

The floor is the larger of its bytes at the copy bandwidth and its arithmetic at a large product's rate.
"""

import argparse
import re
import traceback

import braze
import braze.nn.functional as F
from braze.debug.timings import duration, text_table
from tests.gpu.kernel_cases import causal, with_gradients
from tests.gpu.small_gpt import SmallGpt


def noise(*shape):
    return braze.randn(shape, device="cuda", dtype=braze.bfloat16)


def decoding(size, rows, bits):
    layer = braze.nn.Linear(size, 2 * size, bias=False, device="cuda", dtype=braze.bfloat16).requires_grad_(
        False
    )
    return layer if bits == 16 else braze.quantize(layer, bits), noise(rows, size)


def training(size):
    model = SmallGpt(12 * size + 1105, size // 4, max(size // 256, 1), size // 4).cuda()
    optimizer = braze.optim.AdamW(model.parameters())

    def step(tokens):
        optimizer.zero_grad()
        with braze.autocast("cuda", braze.bfloat16):
            F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    return step, braze.randint(model.words, (8, size // 4), device="cuda")


def cases(size):
    """Map each name to what makes a function and its arguments."""
    images, convolve = (size // 64, 64, 56, 56), with_gradients(lambda x, w: F.conv2d(x, w, padding=1))
    return {
        "copy": lambda: (braze.clone, noise(8 * size, size)),
        "product": lambda: (F.linear, noise(2 * size, size), noise(2 * size, size)),
        "gelu": lambda: (lambda x, y: F.gelu(x) * y, noise(8 * size, size), noise(size)),
        "softmax": lambda: (lambda x: x.softmax(1), noise(8 * size, size)),
        "layer norm": lambda: (
            with_gradients(lambda x: F.layer_norm(x, (size,))),
            *(noise(size, size) for _ in "xg"),
        ),
        "attention": lambda: (with_gradients(causal), *(noise(4, 16, size // 2, 64) for _ in "qkvg")),
        "convolution": lambda: (convolve, noise(*images), noise(64, 64, 3, 3), noise(*images)),
        **{
            f"{rows} x {bits} bits": lambda rows=rows, bits=bits: decoding(size, rows, bits)
            for rows in (1, 4)
            for bits in (16, 8, 4)
        },
        "top-k": lambda: (lambda x: x.topk(50), noise(8, 12 * size)),
        "gpt step": lambda: training(size),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="which cases, beside the two that set the floor"
    )
    parser.add_argument("--size", type=int, default=4096)
    options, rates, failed = parser.parse_args(), {}, False
    for name, make in cases(options.size).items():
        if len(rates) == 2 and not re.search(options.pattern, name):
            continue
        try:
            # Tuning the many products of a whole step would take minutes.
            with braze.backends.cudnn.flags(benchmark=name != "gpt step"):
                kernels = braze.debug.benchmark(*make(), seconds=0.05).kernels
        except Exception:
            failed = True
            traceback.print_exc()
            continue
        if name in ("copy", "product"):
            seconds, flops, size = max(kernel.typical for kernel in kernels)
            rates[name] = (flops or size) / seconds
        rows = []
        for kernel in kernels:
            seconds, flops, size = kernel.typical
            floor = max(size / rates.get("copy", float("inf")), flops / rates.get("product", float("inf")))
            figures = [
                duration(seconds),
                duration(floor),
                f"{floor / seconds:.0%}" if seconds else "",
                kernel.rate,
            ]
            rows.append([kernel.form, str(kernel.shape), *figures, kernel.name[:60]])
        header = [name, "result", "time", "floor", "share", "rate", "calls"]
        print(text_table(header, rows, (0, 1, 6)), end="\n\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())

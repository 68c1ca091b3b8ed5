"""Masked loads and stores, which LLVM compiles in another way for each mask that it partly knows."""

import ctypes
import itertools
import platform

import numpy as np
import pytest

from braze.backends.llvm import compiler
from braze.backends.llvm.builder import Builder
from braze.backends.llvm.target import host_target

ELEMENTS = {"i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64", "float": "f4", "double": "f8"}
# What a tail's mask is combined with, given each lane's number and a number that arrives at run time.
CONDITIONS = {
    "none": lambda lane, limit: lane >= 0,
    "scalar": lambda lane, limit: limit > 0,
    "vector": lambda lane, limit: lane < limit,
}
COPY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


@pytest.fixture(params=["", "x86-64-v3", "x86-64"])
def target(request, monkeypatch):
    if request.param and platform.machine() != "x86_64":
        pytest.skip("these are levels of x86-64")
    if request.param == "x86-64-v3" and host_target().vector_bytes < 32:
        pytest.skip("this processor has no AVX2")
    monkeypatch.setenv("BRAZE_TARGET_CPU", request.param)
    return host_target.__wrapped__()


def write_copy(builder, name, access, element, count, condition, backward):
    width = builder.target.lanes
    with builder.function(name, "void", ["ptr", "ptr", "i64"]) as (source, destination, limit):
        lane = builder.sequence(range(width), "i64")
        mask = builder.lanes_below(count, width) & CONDITIONS[condition](lane, limit)
        if backward:
            mask = builder.shuffle(mask, mask, range(width)[::-1])
        source = builder.at(source, element, lane if access == "gather" else 0)
        destination = builder.at(destination, element, lane if access == "scatter" else 0)
        reading = access in ("load", "gather")
        value = builder.load(source, element, width, mask if reading else None)
        builder.store(value, destination, None if reading else mask)


@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("access", ["load", "store", "gather", "scatter"])
def test_only_the_wanted_lanes_are_copied(target, access, element):
    lane, half = np.arange(target.lanes), target.lanes // 2
    counts = sorted({1, 2, half, half + 1, target.lanes - 1})
    cases = {f"copy{n}": case for n, case in enumerate(itertools.product(counts, CONDITIONS, (False, True)))}
    builder = Builder(target)
    for name, case in cases.items():
        write_copy(builder, name, access, element, *case)
    loaded = compiler.load(builder.text(), target, list(cases), {})
    source = (lane + 1).astype(ELEMENTS[element])
    for (name, (count, condition, backward)), limit in itertools.product(cases.items(), (0, 3, 99)):
        wanted = (lane < count) & CONDITIONS[condition](lane, limit)
        destination = np.zeros_like(source)
        COPY(loaded.addresses[name])(source.ctypes.data, destination.ctypes.data, limit)
        expected = source * (wanted[::-1] if backward else wanted)
        assert destination.tolist() == expected.tolist(), (cases[name], limit)

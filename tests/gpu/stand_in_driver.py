"""A CUDA driver with no GPU, behind the real bindings.

Device memory is host memory. A launch unpacks its arguments by the PTX signature of the cubin that was
loaded, checks them, and runs the kernel's source on Triton's interpreter.
"""

import collections
import ctypes
import itertools
import re
import struct
import subprocess
import tempfile
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from braze.backends.triton import compiler
from braze.backends.triton.interpreter import interpret

OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, UNKNOWN = 2, 100, 201, 999
# Multiprocessors, compute capability, and the shared memory that a block may ask for.
ATTRIBUTES = {16: 132, 75: 9, 76: 0, 97: 232448}
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
NEEDS_NO_CONTEXT = re.compile("cuInit|cuDevice|cuCtxSetCurrent|cuPointerGetAttribute")


class NodeParameters(ctypes.Structure):
    _fields_ = (("function", c_uint64), ("geometry", c_uint * 7), ("arguments", c_uint64))


def takes(*types):
    def mark(function):
        function.types = types
        return function

    return mark


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class Driver:
    def __init__(self, gpus=2, capacity=1 << 30):
        self.gpus, self.capacity = gpus, capacity
        self.blocks, self.objects, self.sources, self.callbacks = {}, {}, {}, {}
        self.handles, self.context = itertools.count(1000), None
        self.calls, self.failing, self.faults = collections.Counter(), {}, []

    def install(self):
        with tempfile.TemporaryDirectory() as folder:
            library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_name("libcuda_stub.c")
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source], check=True
            )
            self.library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self.resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self.resolve)
        c_void_p.in_dll(self.library, "resolver").value = ctypes.cast(self.resolver, c_void_p).value
        original = compiler.binary

        def noting_source(source, capability):
            binary = original(source, capability)
            self.sources[binary.cubin] = source
            return binary

        compiler.binary = noting_source
        return self

    def resolve(self, name):
        name = name.decode()
        if not hasattr(self, name):
            return None

        def function(*arguments):
            self.calls[name] += 1
            if self.failing.get(name):
                return self.failing[name]
            if self.context is None and not NEEDS_NO_CONTEXT.match(name):
                return INVALID_CONTEXT
            try:
                return getattr(self, name)(*arguments) or 0
            except Exception:
                self.faults.append(traceback.format_exc())
                traceback.print_exc()
                return UNKNOWN

        callback = self.callbacks.setdefault(
            name, ctypes.CFUNCTYPE(c_int, *getattr(self, name).types)(function)
        )
        return ctypes.cast(callback, c_void_p).value

    def create(self, address, content):
        put(address, handle := next(self.handles))
        self.objects[handle] = content

    def owner(self, address, size=0):
        """Return the GPU whose allocation holds this range."""
        found = [
            gpu
            for start, (length, gpu, _) in self.blocks.items()
            if start <= address <= start + length - size
        ]
        assert found, f"{size} bytes at {address:#x} are not device memory"
        return found[0]

    @property
    def used(self):
        return sum(length for length, _, _ in self.blocks.values())

    @takes(c_uint)
    def cuInit(self, flags):
        return 0 if self.gpus else NO_DEVICE

    cuDeviceGetCount = takes(c_void_p)(lambda self, out: put(out, self.gpus, c_int))
    cuDeviceGet = takes(c_void_p, c_int)(lambda self, out, index: put(out, index, c_int))
    cuDeviceGetAttribute = takes(c_void_p, c_int, c_int)(
        lambda self, out, which, _: put(out, ATTRIBUTES[which], c_int)
    )
    cuDevicePrimaryCtxRetain = takes(c_void_p, c_int)(lambda self, out, index: put(out, index + 1))
    cuPointerGetAttribute = takes(c_void_p, c_int, c_uint64)(
        lambda self, out, _, at: put(out, self.owner(at), c_int)
    )
    cuCtxSetCurrent = takes(c_uint64)(lambda self, context: setattr(self, "context", context - 1))
    cuStreamCreate = cuEventCreate = takes(c_void_p, c_uint)(lambda self, out, flags: self.create(out, [0]))
    cuGraphCreate = takes(c_void_p, c_uint)(lambda self, out, flags: self.create(out, {}))

    @takes(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, out, length, index):
        ctypes.memmove(out, b"Stand-in GPU\0", 13)

    @takes(c_uint64)
    def cuStreamSynchronize(self, handle):
        assert handle in (1, 2) or handle in self.objects

    cuEventSynchronize = cuEventQuery = cuStreamSynchronize

    @takes(c_uint64)
    def cuEventDestroy(self, handle):
        del self.objects[handle]

    cuModuleUnload = cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy

    @takes(c_uint64, c_uint64)
    def cuEventRecord(self, event, stream):
        self.objects[event][0] = self.objects[stream][0]

    @takes(c_void_p, c_uint64, c_uint64)
    def cuEventElapsedTime(self, out, begin, end):
        """Each program of a kernel counts as a millisecond."""
        put(out, self.objects[end][0] - self.objects[begin][0], c_float)

    @takes(c_void_p, c_size_t)
    def cuMemAlloc(self, out, size):
        if self.used + size > self.capacity:
            return OUT_OF_MEMORY
        raw = np.full(size + 256, 0xFF, np.uint8)
        put(out, start := raw.ctypes.data + -raw.ctypes.data % 256)
        self.blocks[start] = (size, self.context, raw)

    @takes(c_uint64)
    def cuMemFree(self, address):
        del self.blocks[address]

    @takes(c_void_p, c_void_p)
    def cuMemGetInfo(self, available, total):
        put(available, self.capacity - self.used)
        put(total, self.capacity)

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert self.owner(target, size) == self.context
        ctypes.memmove(target, source, size)

    cuMemcpyDtoDAsync = cuMemcpyHtoDAsync

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        assert self.owner(source, size) == self.context
        ctypes.memmove(target, source, size)

    @takes(c_void_p, c_void_p)
    def cuModuleLoadData(self, out, image):
        # The section headers and then the program headers end an ELF file.
        programs, sections, _, _, *counts, _ = struct.unpack_from(
            "<QQIHHHHHH", ctypes.string_at(image, 64), 32
        )
        size = max(programs + counts[0] * counts[1], sections + counts[2] * counts[3])
        self.create(out, self.sources[ctypes.string_at(image, size)])

    @takes(c_void_p, c_uint64, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        source = self.objects[module]
        compiled = compiler.compile_source(source, 90)
        entry = re.search(rf"\.entry {name.decode()}\((.*?)\)", compiled.asm["ptx"], re.S)[1]
        widths = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", entry)]
        self.create(out, {"source": source, "widths": widths, "facts": compiled.metadata, "shared": 48 << 10})

    @takes(c_uint64, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES and value <= ATTRIBUTES[97]
        self.objects[function]["shared"] = value

    def captured(self, handle, geometry, table):
        """Check a launch and copy its arguments, as the driver does when it is given one."""
        function = self.objects[handle]
        facts, source = function["facts"], function["source"]
        assert list(geometry[1:]) == [1, 1, 32 * facts.num_warps, 1, 1, facts.shared] and geometry[0] > 0
        assert facts.shared <= function["shared"]
        places = (c_uint64 * len(function["widths"])).from_address(table)
        words = [
            int.from_bytes(ctypes.string_at(*x), "little", signed=True)
            for x in zip(places, function["widths"])
        ]
        assert words[len(source.signature) :] == [0, 0]
        assert all(words[position] % 16 == 0 for position in source.aligned)
        return source, geometry[0], words[:-2]

    def execute(self, stream, source, programs, words):
        for (_, kind), word in zip(source.signature, words):
            assert kind[0] != "*" or self.owner(word) == self.context
        interpret(source, programs, words)
        self.objects[stream][0] += programs

    @takes(c_uint64, *[c_uint] * 7, c_uint64, c_uint64, c_uint64)
    def cuLaunchKernel(self, function, *rest):
        self.execute(rest[7], *self.captured(function, rest[:7], rest[8]))

    def node(self, address):
        parameters = NodeParameters.from_address(address)
        return self.captured(parameters.function, parameters.geometry, parameters.arguments)

    @takes(c_void_p, c_uint64, c_void_p, c_size_t, c_void_p)
    def cuGraphAddKernelNode(self, out, graph, dependencies, count, parameters):
        nodes = self.objects[graph]
        assert [c_uint64.from_address(dependencies + 8 * i).value for i in range(count)] == list(nodes)[-1:]
        put(out, handle := next(self.handles))
        nodes[handle] = self.node(parameters)

    @takes(c_void_p, c_uint64, c_uint64)
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self.create(out, dict(self.objects[graph]))

    @takes(c_uint64, c_uint64, c_void_p)
    def cuGraphExecKernelNodeSetParams(self, graph, node, parameters):
        assert node in self.objects[graph]
        self.objects[graph][node] = self.node(parameters)

    @takes(c_uint64, c_uint64)
    def cuGraphLaunch(self, graph, stream):
        for launch in self.objects[graph].values():
            self.execute(stream, *launch)

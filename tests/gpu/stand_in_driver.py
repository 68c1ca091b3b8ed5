"""A CUDA driver with no GPU, behind the real bindings.

Device memory is host memory. A launch unpacks its arguments by the PTX signature of the cubin that was
loaded, checks them, and runs the kernel's source on Triton's interpreter. Launches and copies run as late
as they may, when the host waits for them, so a missing wait gives a wrong result.
"""

import collections
import contextlib
import ctypes
import gc
import itertools
import re
import struct
import subprocess
import tempfile
import threading
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from braze.backends.triton import compiler
from braze.backends.triton.interpreter import interpret
from braze.backends.triton.writer import VECTOR

OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, NOT_READY, UNKNOWN = 2, 100, 201, 600, 999
# Multiprocessors, compute capability, and the shared memory that a block may ask for.
ATTRIBUTES = {16: 132, 75: 9, 76: 0, 97: 232448}
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
WAITS = ("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemFree", "cuMemFreeHost")
NEEDS_NO_CONTEXT = re.compile("cuInit|cuDriver|cuDevice|cuCtxPushCurrent")


class NodeParameters(ctypes.Structure):
    _fields_ = (("function", c_uint64), ("geometry", c_uint * 7), ("arguments", c_uint64))


def takes(*types):
    def mark(function):
        function.types = types
        return function

    return mark


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


@contextlib.contextmanager
def without_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class ThreadState(threading.local):
    def __init__(self):
        self.contexts = []


class Driver:
    def __init__(self, gpus=2, capacity=1 << 30, version=99000):
        self.gpus, self.capacity, self.version = gpus, capacity, version
        self.blocks, self.objects, self.sources, self.callbacks = {}, {}, {}, {}
        self.pinned = {}
        self.handles, self.thread = itertools.count(1000), ThreadState()
        self.calls, self.faults = collections.Counter(), []
        self.failing = {}  # By function, the results that its next calls give.
        self.queues, self.running = collections.defaultdict(collections.deque), threading.RLock()
        self.launched = []  # The source and the number of programs of each kernel that has run.

    @property
    def context(self):
        return self.thread.contexts[-1] if self.thread.contexts else None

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
                return self.failing[name].pop(0)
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
            for start, (length, gpu, _) in list(self.blocks.items())
            if start <= address <= start + length - size
        ]
        assert found, f"{size} bytes at {address:#x} are not device memory"
        return found[0]

    def is_pinned(self, address, size):
        return any(start <= address <= start + raw.size - size for start, raw in list(self.pinned.items()))

    @property
    def waits(self):
        return sum(self.calls[name] for name in WAITS)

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
    cuDriverGetVersion = takes(c_void_p)(lambda self, out: put(out, self.version, c_int))
    cuCtxPushCurrent = takes(c_uint64)(lambda self, context: self.thread.contexts.append(context - 1))
    cuCtxPopCurrent = takes(c_void_p)(lambda self, out: put(out, self.thread.contexts.pop() + 1))
    cuStreamCreate = takes(c_void_p, c_uint)(lambda self, out, flags: self.create(out, self.context))
    cuEventCreate = takes(c_void_p, c_uint)(lambda self, out, flags: self.create(out, {"time": 0}))
    cuGraphCreate = takes(c_void_p, c_uint)(lambda self, out, flags: self.create(out, {}))

    @takes(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, out, length, index):
        ctypes.memmove(out, b"Stand-in GPU\0", 13)

    def enqueue(self, stream, function, *arguments):
        assert self.objects[stream] == self.context
        self.queues[self.context].append((function, arguments))

    @takes()
    def cuCtxSynchronize(self):
        queue = self.queues[self.context]
        # A finalizer that the collector runs in the middle of a kernel must not start the next one.
        with self.running, without_collection():
            while queue:
                function, arguments = queue.popleft()
                function(*arguments)

    @takes(c_uint64)
    def cuStreamSynchronize(self, handle):
        assert handle in (1, 2) or handle in self.objects
        self.cuCtxSynchronize()

    cuEventSynchronize = cuStreamSynchronize
    cuEventQuery = takes(c_uint64)(lambda self, event: NOT_READY * (self.objects[event]["time"] is None))

    @takes(c_uint64)
    def cuEventDestroy(self, handle):
        del self.objects[handle]

    cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy

    @takes(c_uint64)
    def cuModuleUnload(self, handle):
        assert not self.queues[self.context]
        del self.objects[handle]

    @takes(c_uint64, c_uint64)
    def cuEventRecord(self, handle, stream):
        """Each program of a kernel counts as a millisecond."""
        event = self.objects[handle]
        event["time"] = None
        self.enqueue(stream, lambda: event.update(time=sum(programs for _, programs in self.launched)))

    @takes(c_void_p, c_uint64, c_uint64)
    def cuEventElapsedTime(self, out, begin, end):
        put(out, self.objects[end]["time"] - self.objects[begin]["time"], c_float)

    @takes(c_void_p, c_size_t)
    def cuMemAlloc(self, out, size):
        if self.used + size > self.capacity:
            return OUT_OF_MEMORY
        raw = np.full(size + 256, 0xFF, np.uint8)
        put(out, start := raw.ctypes.data + -raw.ctypes.data % 256)
        self.blocks[start] = (size, self.context, raw)

    @takes(c_uint64)
    def cuMemFree(self, address):
        assert not self.queues[self.context]
        del self.blocks[address]

    @takes(c_void_p, c_size_t, c_uint)
    def cuMemHostAlloc(self, out, size, flags):
        raw = np.full(size + 256, 0xFF, np.uint8)
        raw = raw[-raw.ctypes.data % 256 :][:size]
        put(out, raw.ctypes.data)
        self.pinned[raw.ctypes.data] = raw

    @takes(c_uint64)
    def cuMemFreeHost(self, address):
        del self.pinned[address]

    @takes(c_void_p, c_void_p)
    def cuMemGetInfo(self, available, total):
        put(available, self.capacity - self.used)
        put(total, self.capacity)

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert self.is_pinned(source, size), "a copy from pageable memory may wait for the stream"
        self.cuMemcpyDtoDAsync(target, source, size, stream)

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        assert self.owner(target, size) == self.context
        self.enqueue(stream, ctypes.memmove, target, source, size)

    @takes(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        assert self.owner(source, size) == self.context
        self.enqueue(stream, ctypes.memmove, target, source, size)

    @takes(c_uint64, ctypes.c_ubyte, c_size_t, c_uint64)
    def cuMemsetD8Async(self, target, byte, size, stream):
        assert self.owner(target, size) == self.context
        self.enqueue(stream, ctypes.memset, target, byte, size)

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
        assert all(words[position] % VECTOR == 0 for position in source.whole_vectors)
        return source, geometry[0], words[:-2]

    def execute(self, source, programs, words):
        own = [(start, size) for start, (size, gpu, _) in list(self.blocks.items()) if gpu == self.context]
        interpret(source, programs, words, own + [(start, x.size) for start, x in list(self.pinned.items())])
        self.launched.append((source, programs))

    @takes(c_uint64, *[c_uint] * 7, c_uint64, c_uint64, c_uint64)
    def cuLaunchKernel(self, function, *rest):
        self.enqueue(rest[7], self.execute, *self.captured(function, rest[:7], rest[8]))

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
            self.enqueue(stream, self.execute, *launch)

"""The native side of running a plan: a loop over a table of kernels, and a pool of threads.

A table is 64-bit words: the number of steps and the scratch bytes per thread, then for each step its
function, items, grain (0 to stay on one thread), the argument that points to its outcome if it is a
check or else -1, its argument count, and each
argument as a slot of the frame and a number to add. The frame's slot 1 is the arena, which begins with
each thread's scratch memory.

Each thread takes items from its own share first, so that it meets the same data from step to step,
and then from the others'. The caller never waits for a thread that has not joined in.
"""

from __future__ import annotations

from braze.backends.llvm.builder import Builder, Operand, Register, Variable
from braze.backends.llvm.target import Target
from braze.ir.primitives.markers import PASSED

MOST_ARGUMENTS = 1024
# The pool's words. Those that different threads write lie on different cache lines.
GENERATION, FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_STRIDE, GRAIN, THREADS = range(7)
INSIDE, SLEEPERS, NEXT_WORKER, MUTEX, CONDITION, SHARES = 16, 32, 33, 48, 64, 80
SHARE_WORDS = 16

# About half a millisecond: longer than Python takes between the plans of a small model.
SPINS = 20000
PEAK_ACCUMULATORS = 12


class _Pool:
    def __init__(self, builder: Builder, address: Register) -> None:
        self.builder, self.address = builder, address

    def word(self, offset: Operand) -> Register:
        return self.builder.at(self.address, "i64", offset)

    def read(self, offset: Operand, element: str = "i64") -> Register:
        return self.builder.emit(f"load atomic {element}, {self.word(offset)} seq_cst, align 8", element)

    def write(self, offset: Operand, value: Operand) -> None:
        self.builder.store(value, self.word(offset))

    def add(self, offset: Operand, amount: Operand) -> Register:
        return self.builder.emit(
            f"atomicrmw add {self.word(offset)}, {self.builder.integer(amount)} seq_cst", "i64"
        )

    def pthread(self, name: str, *offsets: int) -> None:
        self.builder.call(f"pthread_{name}", "i32", [self.word(offset) for offset in offsets])

    def pause(self) -> None:
        if self.builder.target.is_x86:
            self.builder.call("llvm.x86.sse2.pause", "void", [])
        else:
            self.builder.call("llvm.aarch64.hint", "void", [self.builder.constant(1, "i32")])


def library(target: Target) -> str:
    builder = Builder(target)
    for define in (_work, _worker, _share_out, _run, _repeat, _join, _peak):
        define(builder)
    return builder.text()


def _work(builder: Builder) -> None:
    with builder.function("work", "void", ["ptr", "i64"]) as (address, thread):
        pool = _Pool(builder, address)
        threads, grain = pool.read(THREADS), pool.read(GRAIN)
        function, arguments = pool.read(FUNCTION, "ptr"), pool.read(ARGUMENTS, "ptr")
        scratch = builder.at(pool.read(SCRATCH, "ptr"), "i8", pool.read(SCRATCH_STRIDE) * thread)
        with builder.when(thread < threads), builder.loop(0, threads) as turn:
            share = (thread + turn) % threads * SHARE_WORDS + SHARES
            end = pool.read(share + 1)
            with builder.forever() as leave_if:
                begin = pool.add(share, grain)
                leave_if(begin >= end)
                builder.call(
                    function.name, "void", [arguments, begin, builder.minimum(begin + grain, end), scratch]
                )


def _worker(builder: Builder) -> None:
    """The generation is odd while a job is open. A worker counts itself inside, then checks it still is."""
    with builder.function("worker", "ptr", ["ptr"]) as (address,):
        pool = _Pool(builder, address)
        thread = pool.add(NEXT_WORKER, 1) + 1
        seen, spins = Variable(builder.integer(0)), Variable(builder.integer(0))
        with builder.forever():
            generation = pool.read(GENERATION)
            with builder.when(generation.differs(seen.get())):
                seen.set(generation)
                with builder.when((generation & 1).equals(1)):
                    pool.add(INSIDE, 1)
                    with builder.when(pool.read(GENERATION).equals(generation)):
                        builder.call("work", "void", [address, thread])
                    pool.add(INSIDE, -1)
                spins.set(builder.integer(0))
            pool.pause()
            spins.set(spins.get() + 1)
            with builder.when(spins.get() > SPINS):
                pool.pthread("mutex_lock", MUTEX)
                pool.add(SLEEPERS, 1)
                with builder.when(pool.read(GENERATION).equals(seen.get())):
                    pool.pthread("cond_wait", CONDITION, MUTEX)
                pool.add(SLEEPERS, -1)
                pool.pthread("mutex_unlock", MUTEX)
        builder.line("ret ptr null")


def _share_out(builder: Builder) -> None:
    with builder.function("share_out", "void", ["ptr", "i64"]) as (address, items):
        pool = _Pool(builder, address)
        threads = pool.read(THREADS)
        with builder.loop(0, threads) as thread:
            pool.write(thread * SHARE_WORDS + SHARES, items * thread // threads)
            pool.write(thread * SHARE_WORDS + (SHARES + 1), items * (thread + 1) // threads)
        pool.add(GENERATION, 1)
        with builder.when(pool.read(SLEEPERS) > 0):
            pool.pthread("mutex_lock", MUTEX)
            pool.pthread("cond_broadcast", CONDITION)
            pool.pthread("mutex_unlock", MUTEX)
        builder.call("work", "void", [address, 0])
        pool.add(GENERATION, 1)
        spins = Variable(builder.integer(0))
        with builder.forever() as leave_if:
            leave_if(pool.read(INSIDE).equals(0))
            pool.pause()
            spins.set(spins.get() + 1)
            with builder.when(spins.get() > 2000):
                builder.call("sched_yield", "i32", [])


def _run(builder: Builder) -> None:
    """Define `run(table, frame, pool)`, which returns the number of the check that failed, or -1."""
    with builder.function("run", "i64", ["ptr", "ptr", "ptr"]) as (table, frame, address):
        pool = _Pool(builder, address)

        def word(array: Register, offset: Operand, element: str = "i64") -> Register:
            return builder.load(builder.at(array, "i64", offset), element)

        arguments, scratch = builder.stack(f"[{MOST_ARGUMENTS} x i64]"), word(frame, 1, "ptr")
        cursor, failed = Variable(builder.at(table, "i64", 2)), Variable(builder.integer(-1))
        with builder.loop(0, word(table, 0)) as number, builder.when(failed.get() < 0):
            step = cursor.get()
            function, (items, grain, outcome, count) = (
                word(step, 0, "ptr"),
                (word(step, i) for i in range(1, 5)),
            )
            with builder.loop(0, count) as position:
                value = word(frame, word(step, position * 2 + 5)) + word(step, position * 2 + 6)
                builder.store(value, builder.at(arguments, "i64", position))
            with builder.when(grain.equals(0)):
                builder.call(function.name, "void", [arguments, 0, items, scratch])
            with builder.when(grain.differs(0)):
                for offset, value in enumerate(
                    (function, arguments, scratch, word(table, 1), grain), FUNCTION
                ):
                    pool.write(offset, value)
                builder.call("share_out", "void", [address, items])
            with (
                builder.when(outcome >= 0),
                builder.when(word(word(arguments, outcome, "ptr"), 0).differs(PASSED)),
            ):
                failed.set(number)
            cursor.set(builder.at(step, "i64", count * 2 + 5))
        builder.line(f"ret {failed.get()}")


def _repeat(builder: Builder) -> None:
    """Define `repeat(table, frame, pool, rounds, moves)`, which runs a loop's body and changes its frame.

    `moves` is a count of slots, and for each the slot that it takes its next value from, and what to add.
    """
    with builder.function("repeat", "void", ["ptr", "ptr", "ptr", "i64", "ptr"]) as arguments:
        table, frame, address, rounds, moves = arguments
        with builder.loop(0, rounds):
            builder.call("run", "i64", [table, frame, address])
            with builder.loop(0, builder.read(moves, "i64", 0)) as slot:
                source, stride = (builder.read(moves, "i64", slot * 2 + word) for word in (1, 2))
                builder.write(frame, slot, builder.read(frame, "i64", source) + stride)


def _join(builder: Builder) -> None:
    """Define `join(sources, widths, pieces, rows, target)`: lay each row of every piece side by side."""
    with builder.function("join", "void", ["ptr", "ptr", "i64", "i64", "ptr"]) as arguments:
        sources, widths, pieces, rows, target = arguments
        cursor = Variable(target)
        with builder.loop(0, rows) as row, builder.loop(0, pieces) as piece:
            width, here = builder.read(widths, "i64", piece), cursor.get()
            source = builder.at(builder.read(sources, "ptr", piece), "i8", row * width)
            with builder.when(width.equals(4)):
                builder.store(builder.load(source, "i32"), here)
            with builder.when(width.differs(4)):
                builder.call("memcpy", "ptr", [here, source, width])
            cursor.set(builder.at(here, "i8", width))


def _peak(builder: Builder) -> None:
    """Define a kernel whose items are each one round of independent multiply-adds, to measure the peak."""
    with builder.function("peak", "void", ["ptr", "i64", "i64", "ptr"]) as (_, begin, end, scratch):
        lanes = builder.target.lanes
        factor = builder.splat(begin.to("sitofp", "float") * 1e-12, lanes)
        totals = [Variable(factor + float(i)) for i in range(PEAK_ACCUMULATORS)]
        with builder.loop(begin, end):
            for total in totals:
                total.set(builder.fma(factor, factor, total.get()))
        for i, total in enumerate(totals):
            builder.store(total.get(), builder.at(scratch, "float", i * lanes))

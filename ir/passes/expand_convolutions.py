"""Write each convolution as matrix products over a view of its windows. Needs a simplified graph.

A product leaves the channels last in memory, and lowering hands that layout on through the network.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import braze.ir as ir
from braze.ir import Index, Value, Windows
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.passes import masked_convolutions, winograd
from braze.ir.passes.simplify import simplify
from braze.ir.primitives.convolution import CONVOLVE, CONVOLVE_TRANSPOSED, patches
from braze.ir.primitives.markers import store
from braze.ir.primitives.reductions import product_of
from braze.ir.primitives.routines import DEPTHWISE, DEPTHWISE_PLANES, DEPTHWISE_WEIGHT, depthwise
from braze.ir.primitives.sources import PARAMETER
from braze.ir.symbolic import ceildiv, hint
from braze.ir.value import Kind, in_order

# Groups with up to this many filters times channels, as depthwise ones are, would leave a tile empty.
TINY_GROUP = 4
# A strided transpose gets a product for each phase of the stride, up to this many.
MOST_PHASES = 8
FEW_CHANNELS, MOST_TAPS = 8, 64
NARROWEST_PLANAR, NARROWEST_ROUTINE, WIDEST_ROUTINE = 3, 4, 15
SHORTEST_PLANE = 12  # Shorter rows would leave most of a vector empty.
# An image with fewer windows would not repay packing the weight for it alone.
FEWEST_POSITIONS = 256

Respond = Callable[[Value, Value, Windows], Value]


def expand_convolutions(graph: Graph, hardware: Hardware) -> Graph:
    if all(node.kind is not Kind.CONVOLUTION for node in graph.nodes):
        return graph
    leaving = set(in_order(graph.outputs, lambda node: node.kind is not Kind.ELEMENTWISE))

    def expand(node: Value) -> Value:
        row_major = node in leaving
        if node.kind is not Kind.CONVOLUTION:
            return node
        first, second = (x if hardware.multiplies_halves else x.widened() for x in node.operands)
        windows, groups = node.attributes["windows"], node.attributes["groups"]

        def respond(image: Value, weight: Value, windows: Windows) -> Value:
            if _is_planar_depthwise(image, weight.shape[0], windows, groups, hardware):
                return _planar_depthwise(image, weight, windows)
            if _is_wide_depthwise(image, weight.shape[0], windows, groups, hardware):
                return _wide_depthwise(image, weight, windows)
            if hardware.uses_winograd and winograd.suits(image, weight.shape[0], windows, groups):
                return winograd.response(image, weight, windows)
            if _is_masked(image, weight.shape[0], groups, hardware):
                return masked_convolutions.response(image, weight, windows, groups, hardware)
            if row_major and groups == 1 and hint(ir.product(windows.counts)) >= FEWEST_POSITIONS:
                return _response_by_image(image, weight, windows)
            return _response(image, weight, windows, groups)

        if node.primitive is CONVOLVE:
            return respond(first, second, windows)
        if node.primitive is CONVOLVE_TRANSPOSED:
            return _image(first, second, windows, groups, respond, hardware.aligned_elements is not None)
        if _is_wide_depthwise(first, second.shape[1], windows, groups, hardware):
            image, response = _padded_pixels(first, windows), second.movedim(1, -1)
            taps = depthwise(DEPTHWISE_WEIGHT, image, response, (*windows.kernel, groups), windows)
            return taps.movedim(-1, 0).unsqueeze(1)
        if hardware.uses_winograd and winograd.suits(first, second.shape[1], windows, groups):
            return winograd.weight(first, second, windows)
        if _is_masked(first, second.shape[1], groups, hardware):
            return masked_convolutions.weight(first, second, windows, groups, hardware)
        return _weight(first, second, windows, groups)

    return simplify(graph.rewrite(expand))


def _is_masked(image: Value, filters: Index, groups: int, hardware: Hardware) -> bool:
    if hardware.aligned_elements is None or not image.dtype.is_floating_point or image.numel() == 0:
        return False
    return not _is_tiny(filters // groups, image.shape[1] // groups)


def _is_wide_depthwise(
    image: Value,
    filters: Index,
    windows: Windows,
    groups: int,
    hardware: Hardware,
    least: int = NARROWEST_ROUTINE,
) -> bool:
    """A wide window repays a routine, which loads each element once for a run of results."""
    plain = hardware.has_routines and windows.rank == 2 and image.dtype.is_floating_point
    if not plain or groups < FEW_CHANNELS or not image.shape[1] == filters == groups or image.numel() == 0:
        return False
    return least <= hint(windows.kernel[1]) <= WIDEST_ROUTINE and int(windows.kernel[1]) > 0


def _is_planar_depthwise(
    image: Value, filters: Index, windows: Windows, groups: int, hardware: Hardware
) -> bool:
    """An input of the plan has its channels first. Turning it and the result costs more than the sums."""
    wide = _is_wide_depthwise(image, filters, windows, groups, hardware, NARROWEST_PLANAR)
    if image.primitive is not PARAMETER or not wide:
        return False
    evenly_padded = all(windows.after(dim) <= windows.before[dim] for dim in range(2))
    return evenly_padded and windows.stride[1] == 1 and hint(windows.counts[1]) >= SHORTEST_PLANE


def _planar_depthwise(image: Value, weight: Value, windows: Windows) -> Value:
    int(windows.kernel[0])  # The routine needs it fixed.
    shape, before = (*image.shape[:2], *windows.counts), tuple(map(int, windows.before))
    return depthwise(DEPTHWISE_PLANES, image, weight.squeeze(1), shape, windows, before=before)


def _wide_depthwise(image: Value, weight: Value, windows: Windows) -> Value:
    (batch, channels), taps = image.shape[:2], weight.squeeze(1)
    pixels, shape = _padded_pixels(image, windows), (batch, *windows.counts, channels)
    return depthwise(DEPTHWISE, pixels, taps.movedim(0, -1), shape, windows).movedim(-1, 1)


def _padded_pixels(image: Value, windows: Windows) -> Value:
    """Return a padded image with its channels last. An input is written into its fill: a mask would keep it
    from being turned a tile at a time.
    """
    padded = windows.padded(image)
    if padded.kind is not Kind.PAD or padded.operands[0].primitive is not PARAMETER:
        return padded.movedim(1, -1)
    # The padding may be the program's own, with any fill and along any dimension.
    (inner, fill), (samples, channels, top, left) = padded.operands, padded.attributes["before"]
    pixels, filled = inner.movedim(1, -1), fill.expand(padded.movedim(1, -1).shape)
    at = [x + shift for x, shift in zip(ir.coordinates(pixels.shape), (samples, top, left, channels))]
    return ir.scatter(filled, pixels, at, distinct=True)


def _split(x: Value, dim: int, groups: int) -> Value:
    return x.reshape((*x.shape[:dim], groups, x.shape[dim] // groups, *x.shape[dim + 1 :]))


def _entries(image: Value, windows: Windows, groups: int) -> Value:
    """Return [batch, group, 1, channel, *kernel, *counts], padded in memory so that no read needs a test."""
    padded = windows.padded(image)
    padded = store(padded, row_major=False) if padded.kind is Kind.PAD else padded
    inside = replace(windows, sizes=padded.shape[2:], before=(0,) * windows.rank)
    return _split(inside.read(padded).widened(), 1, groups).unsqueeze(2)


def _is_tiny(filters: Index, channels: Index) -> bool:
    return hint(filters * channels) <= TINY_GROUP or hint(filters) == 1


def _response(image: Value, weight: Value, windows: Windows, groups: int) -> Value:
    batch, (filters, channels), rank = image.shape[0], weight.shape[:2], windows.rank
    shape = (batch, filters, *windows.counts)
    if _is_tiny(filters // groups, channels):
        factors = store(weight.movedim(0, -1), row_major=True).movedim(-1, 0).widened()
        factors = _split(factors.reshape((*weight.shape, *[1] * rank)), 0, groups)
        return (_entries(image, windows, groups) * factors).sum(range(3, 4 + rank)).reshape(shape)
    matrices = weight.reshape((groups, filters // groups, channels * ir.product(windows.kernel)))
    result = product_of(patches(windows.padded(image), windows, groups), matrices.mT)
    result = result.reshape((groups, batch, *windows.counts, filters // groups)).movedim(0, -2)
    return result.reshape((batch, *windows.counts, filters)).movedim(-1, 1)


def _response_by_image(image: Value, weight: Value, windows: Windows) -> Value:
    """A product for each image leaves the channels first, which saves transposing a result of the plan."""
    if _is_tiny(*weight.shape[:2]):
        return _response(image, weight, windows, 1)
    batch, filters = image.shape[0], weight.shape[0]
    right = patches(windows.padded(image).unsqueeze(1), windows, batch).mT
    matrices = weight.reshape((filters, right.shape[1])).expand((batch, filters, right.shape[1]))
    return product_of(matrices, right).reshape((batch, filters, *windows.counts))


def _weight(image: Value, response: Value, windows: Windows, groups: int) -> Value:
    (batch, filters), channels, rank = response.shape[:2], image.shape[1] // groups, windows.rank
    shape = (filters, channels, *windows.kernel)
    if _is_tiny(filters // groups, channels):
        factors = response.widened().reshape((batch, filters, *[1] * (1 + rank), *windows.counts))
        products = _entries(image, windows, groups) * _split(factors, 1, groups)
        return products.sum([0, *range(-rank, 0)]).reshape(shape)
    rows = batch * ir.product(windows.counts)
    matrices = response.movedim(1, -1).reshape((rows, groups, filters // groups)).permute((1, 2, 0))
    return product_of(matrices, patches(windows.padded(image), windows, groups)).reshape(shape)


def _image(
    response: Value, weight: Value, windows: Windows, groups: int, respond: Respond, masks: bool
) -> Value:
    """If the hardware `masks`, `respond` lays the weight out itself and needs nothing padded."""
    filters, channels, *kernel = weight.shape
    turned = (
        _split(weight, 0, groups).transpose(1, 2).reshape((groups * channels, filters // groups, *kernel))
    )
    phases = math.prod(windows.stride)
    whole = all(extent % step == 0 for extent, step in zip(kernel, windows.stride))
    narrow = hint(channels) <= FEW_CHANNELS and not _is_tiny(channels, filters // groups)
    together = whole or narrow or phases > MOST_PHASES
    few_taps = all(isinstance(extent, int) for extent in kernel) and ir.product(kernel) <= MOST_TAPS
    if narrow and not whole and phases <= MOST_PHASES and groups == 1 and few_taps:
        return _phases_summed(response, turned, windows)

    def mirrored(image: Value, weight: Value, back: Windows) -> Value:
        return respond(image, ir.flip(weight, range(2, weight.ndim)) if masks else _mirrored(weight), back)

    def plainly(image: Value, weight: Value, back: Windows) -> Value:
        return _response(image, _mirrored(weight), back, groups)

    if phases > 1 and set(windows.dilation) == {1} and together:
        return _phases_together(response, turned, windows, groups, mirrored if masks else plainly)
    return _phases_apart(response, turned, windows, mirrored, masks)


def _mirrored(weight: Value) -> Value:
    """Return a kernel reversed, stored with the filters last, as a matmul reads it best."""
    return store(ir.flip(weight, range(2, weight.ndim)).movedim(0, -1), row_major=True).movedim(-1, 0)


def _interleaved(x: Value, stride: tuple[int, ...]) -> Value:
    """Turn [batch, channel, *stride, *counts] into an image, each count followed by its phases."""
    rank = len(stride)
    order = [2 + dim + shift for dim in range(rank) for shift in (rank, 0)]
    sizes = [count * step for count, step in zip(x.shape[2 + rank :], stride)]
    return x.permute((0, 1, *order)).reshape((*x.shape[:2], *sizes))


def _phases_together(
    response: Value, turned: Value, windows: Windows, groups: int, respond: Respond
) -> Value:
    """One convolution gives, as further channels, all the phases that equally many taps reach.

    Padding the kernel to whole strides would multiply by zeros, and so spread NaN past the window.
    """
    stride, rank = windows.stride, windows.rank
    batch, channels, depth = response.shape[0], turned.shape[0] // groups, turned.shape[1]
    first = [before // step for before, step in zip(windows.before, stride)]
    counts = tuple(
        ceildiv(before + size, step) - low
        for before, size, step, low in zip(windows.before, windows.sizes, stride, first)
    )

    def block(weight: Value, phases: tuple[int, ...], taps: tuple[Index, ...]) -> Value:
        """Return [batch, group, *phases, channel, *counts] from a weight of [..., tap, phase] pairs."""
        shape = (batch, groups, *phases, channels, *counts)
        if 0 in taps:
            return ir.full(shape, 0, response.widened().dtype)
        weight = weight.permute((0, *range(4, 3 + 2 * rank, 2), 1, 2, *range(3, 3 + 2 * rank, 2)))
        weight = weight.reshape((groups * math.prod(phases) * channels, depth, *taps))
        before = tuple(tap - 1 - low for tap, low in zip(taps, first))
        back = Windows(windows.counts, taps, (1,) * rank, (1,) * rank, before, counts)
        return respond(response, weight, back).reshape(shape)

    def blocks(weight: Value, phases: tuple[int, ...], taps: tuple[Index, ...]) -> Value:
        if (dim := len(phases)) == rank:
            return block(weight, phases, taps)
        step = stride[dim]
        fewer, longer = windows.kernel[dim] // step, int(windows.kernel[dim] % step)
        pieces = []
        for start, count, own in ((0, longer, fewer + 1), (longer, step - longer, fewer)):
            if count:
                part = weight.narrow(3 + 2 * dim, 0, own).narrow(4 + 2 * dim, start, count)
                pieces.append(blocks(part, (*phases, count), (*taps, own)))
        return ir.concat(pieces, 2 + dim)

    most = [ceildiv(extent, step) for extent, step in zip(windows.kernel, stride)]
    widths = [(0, tap * step - extent) for tap, step, extent in zip(most, stride, windows.kernel)]
    weight = ir.pad(turned, [(0, 0), (0, 0), *widths])
    weight = weight.reshape((groups, channels, depth, *itertools.chain(*zip(most, stride))))
    result = blocks(weight, (), ()).movedim(2 + rank, 2)
    result = _interleaved(result.reshape((batch, groups * channels, *stride, *counts)), stride)
    for dim, size in enumerate(windows.sizes):
        result = result.narrow(2 + dim, windows.before[dim] % stride[dim], size)
    return result


@dataclass(frozen=True)
class _Phase:
    """The taps of a kernel that reach one phase along one dimension, and the padding that they need."""

    taps: range
    gap: int
    before: int


def _phase(windows: Windows, dim: int, phase: int) -> _Phase:
    step, gap, shift = windows.stride[dim], windows.dilation[dim], phase + int(windows.before[dim])
    common, extent = math.gcd(step, gap), int(windows.kernel[dim])
    first = next((tap for tap in range(extent) if (shift - tap * gap) % step == 0), extent)
    taps = range(first, extent, step // common)
    return _Phase(taps, gap // common, (taps[-1] * gap - shift) // step if taps else 0)


def _contributions(response: Value, turned: Value) -> Value:
    """Return what each window adds to each of its elements, as [batch, channel, *kernel, *counts]."""
    (batch, filters, *counts), (channels, _, *kernel) = response.shape, turned.shape
    rows = channels * ir.product(kernel)
    taps = turned.movedim(1, -1).reshape((rows, filters)).expand((batch, rows, filters))
    result = product_of(taps, response.reshape((batch, filters, ir.product(counts))))
    return result.reshape((batch, channels, *kernel, *counts))


def _phase_counts(windows: Windows) -> tuple[Index, ...]:
    return tuple(ceildiv(size, step) for size, step in zip(windows.sizes, windows.stride))


def _phases(windows: Windows) -> list[list[_Phase]]:
    return [[_phase(windows, dim, phase) for phase in range(step)] for dim, step in enumerate(windows.stride)]


def _padded_for_phases(x: Value, windows: Windows) -> tuple[Value, list[int]]:
    """Return `x` with room for the taps of every phase, and how much of that lies before it."""
    before = [max(0, *(x.before for x in own)) for own in _phases(windows)]
    reach = [max(max(len(x.taps) - 1, 0) * x.gap - x.before for x in own) for own in _phases(windows)]
    after = [
        max(count + far - given, 0)
        for count, far, given in zip(_phase_counts(windows), reach, windows.counts)
    ]
    return ir.pad(x, [*[(0, 0)] * (x.ndim - windows.rank), *zip(before, after)]), before


def _by_phase(
    response: Value, channels: Index, windows: Windows, piece: Callable[[tuple[_Phase, ...]], Value]
) -> Value:
    """Weave an image from the piece of each phase that some tap reaches."""
    shape = (response.shape[0], channels, *_phase_counts(windows))
    pieces = [
        piece(phases) if all(x.taps for x in phases) else ir.full(shape, 0, response.widened().dtype)
        for phases in itertools.product(*_phases(windows))
    ]
    result = ir.concat([piece.unsqueeze(2) for piece in pieces], 2)
    result = _interleaved(result.reshape((*shape[:2], *windows.stride, *shape[2:])), windows.stride)
    for dim, size in enumerate(windows.sizes):
        result = result.narrow(2 + dim, 0, size)
    return result


def _phases_apart(response: Value, turned: Value, windows: Windows, respond: Respond, masks: bool) -> Value:
    """Each phase of the stride is a convolution with the taps that reach it, so no zero is multiplied."""
    counts, (padded, room) = _phase_counts(windows), _padded_for_phases(response, windows)

    def convolved(phases: tuple[_Phase, ...]) -> Value:
        weight, source = turned, padded
        for dim, x in enumerate(phases):
            weight = weight.narrow(2 + dim, x.taps.start, len(x.taps), x.taps.step)
            source = source.narrow(2 + dim, room[dim] - x.before, counts[dim] + (len(x.taps) - 1) * x.gap)
        source = response if masks else source
        gaps, before = tuple(x.gap for x in phases), tuple(x.before * masks for x in phases)
        back = Windows(source.shape[2:], weight.shape[2:], (1,) * windows.rank, gaps, before, counts)
        return respond(source, weight, back)

    return _by_phase(response, turned.shape[0], windows, convolved)


def _phases_summed(response: Value, turned: Value, windows: Windows) -> Value:
    """For few channels: one product gives every tap's contribution, and a phase sums its own, shifted."""
    counts, (padded, room) = (
        _phase_counts(windows),
        _padded_for_phases(_contributions(response, turned), windows),
    )

    def summed(phases: tuple[_Phase, ...]) -> Value:
        terms = [padded]
        for dim, x in enumerate(phases):
            starts = {tap: room[dim] - x.before + n * x.gap for n, tap in enumerate(reversed(x.taps))}
            terms = [
                term.select(2, tap).narrow(1 + windows.rank, start, counts[dim])
                for term in terms
                for tap, start in starts.items()
            ]
        return sum(terms[1:], terms[0])

    return _by_phase(response, turned.shape[0], windows, summed)

"""What Triton makes of the generated source, read from PTX and cubins. It needs no GPU and no PyTorch."""

import re
import subprocess
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import triton

import braze
import braze.nn.functional as F
from braze.backends.triton import compiler
from braze.backends.triton.interpreter import interpret
from braze.core.recording.host_memory import dense_node
from braze.ir.kernel import Form, Kernel
from braze.ir.passes.pipeline import simplified
from braze.ir.patterns import Pattern
from braze.ir.primitives.elementwise import philox_rounds
from braze.runtime import plans, realize, settings, triton_plans
from braze.runtime.cuda import launches
from tests.gpu.kernel_cases import by_hand, causal, with_gradients

SHARED_LIMITS = {80: 166912, 86: 101376, 90: 232448}
NO_FAILURE = np.zeros(1, np.int64)
STATUS = (NO_FAILURE.ctypes.data, 8)


def stored(*shapes, dtype=braze.float32):
    return [braze.from_numpy(np.zeros(shape, np.int8)).to(dtype).realize() for shape in shapes]


def plan_of(*results, capability=90):
    nodes = [dense_node(result) for result in results]
    graph = simplified(plans.recorded_graph(realize.program_for(nodes)))
    return triton_plans.kernels_for(graph, (), SHARED_LIMITS[capability])


def compiled(result, capability=90):
    plan = plan_of(result)
    codes = [triton_plans.kernel_code(step, plan) for step in plan.steps if isinstance(step, Kernel)]
    return [compiler.compile_source(code.source, capability) for code in codes]


def assert_fits(kernel, capability, folder):
    (path := folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
    assert re.search(r"STACK:(\d+)", usage)[1] == "0", f"registers spill: {usage}"
    assert kernel.metadata.shared <= SHARED_LIMITS[capability]


def test_a_contiguous_elementwise_kernel_loads_128_bits():
    x, y = stored((1 << 20,), (1 << 20,))
    ptx = braze.debug.dump(F.silu(x) * y + x, stage="asm", backend="triton")
    _status, *loads = re.findall(r"ld\.global\S*", ptx)
    assert loads and all(".v4." in load for load in loads) and "st.global.v4" in ptx


def test_a_bfloat16_matmul_uses_wgmma():
    x, w, b = stored((1024, 1024), (1024, 1024), (1024,), dtype=braze.bfloat16)
    (kernel,) = compiled(F.gelu(F.linear(x, w, b)))
    assert "wgmma" in kernel.asm["ptx"]


def main_loop(kernel):
    """Return the text of the first loop in a kernel's PTX that multiplies on the tensor cores."""
    ptx = kernel.asm["ptx"]
    loops = re.finditer(r"(?=^(\$L__\w+):(.*?)bra(?:\.uni)?\s+\1;)", ptx, re.S | re.M)
    return min((loop[2] for loop in loops if "mma" in loop[2]), key=len)


def assert_streams_whole_vectors(kernel):
    loop = main_loop(kernel)
    copies = re.findall(r"cp\.async\.c[ag]\.shared\.global[^;]*\], (\w+)", loop)
    assert "wgmma" in loop and "ld.global" not in loop and set(copies) == {"0x10"}


def products(*results):
    plan = plan_of(*results)
    codes = [triton_plans.kernel_code(step, plan) for step in plan.steps if step.form is Form.DOT]
    return plan, [compiler.compile_source(code.source, 90) for code in codes]


@pytest.mark.parametrize(("channels", "stride"), [(64, 1), (40, 2), (3, 1)])
def test_a_bfloat16_convolution_streams_its_windows_from_where_they_lie(channels, stride, tmp_path):
    side = 28 // stride
    x, w, g = stored((8, 28, 28, channels), (256, channels, 3, 3), (8, side, side, 256), dtype=braze.bfloat16)
    convolve = with_gradients(lambda x, w: F.conv2d(x, w, padding=1, stride=stride))
    result, by_image, by_weight = convolve(x.permute(0, 3, 1, 2), w, g.permute(0, 3, 1, 2))
    plan, kernels = products(result, by_weight, *[by_image] * (channels > 8))
    for kernel in kernels:
        assert_streams_whole_vectors(kernel)
        assert_fits(kernel, 90, tmp_path)
    first = next(step for step in plan.steps if step.form is Form.DOT)
    assert (plan.schedule.inputs[0] in first.reads) == (channels > 8)


def test_products_with_a_side_of_50257_stream_whole_vectors():
    x, w, logits = stored((512, 768), (50257, 768), (512, 50257), dtype=braze.bfloat16)
    gradient = logits.exp()
    plan, kernels = products(x @ w.T, gradient @ w, gradient.T @ x)
    assert len(kernels) == 3 and [step.form for step in plan.steps].count(Form.MAP) == 1
    for kernel in kernels:
        assert_streams_whole_vectors(kernel)


@pytest.mark.parametrize("depth", [1024, 1001])
def test_a_product_of_changing_sizes_streams_whole_vectors(depth):
    a, b = stored((600, depth), (depth, 520), dtype=braze.bfloat16)
    program = realize.program_for([dense_node(a @ b)])
    pattern = Pattern.of_all(plans.sizes_of(program))
    graph = pattern.settled(lambda sizes: simplified(plans.recorded_graph(program, sizes)))
    plan = triton_plans.kernels_for(graph, ())
    code = triton_plans.kernel_code(plan.steps[-1], plan)
    assert len(code.interface.symbols) == 3
    assert_streams_whole_vectors(compiler.compile_source(code.specialised(pattern.scope.hints), 90))


@pytest.mark.parametrize("bits", [16, 8, 4])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_product_of_few_rows_reads_its_weights_once_in_whole_vectors(rows, bits, tmp_path):
    layer = braze.nn.Linear(2048, 2048, bias=False, dtype=braze.bfloat16).requires_grad_(False)
    layer = layer if bits == 16 else braze.quantize(layer, bits)
    braze.realize(*layer.state_dict().values())
    plan = plan_of(layer(*stored((rows, 2048), dtype=braze.bfloat16)))
    weight = max(plan.schedule.inputs, key=lambda storage: storage.nbytes)
    (step,) = [step for step in plan.steps if weight in step.reads]
    code = triton_plans.kernel_code(step, plan)
    kernel = compiler.compile_source(code.source, 90)
    assert max(x.nbytes for x in plan.home if x not in plan.schedule.inputs) <= 4 * rows * 2048
    assert code.programs >= 256 and "mma" not in kernel.asm["ptx"]
    assert not re.search(r"ld\.global\.[bu]8", kernel.asm["ptx"]) and "ld.global.v" in kernel.asm["ptx"]
    assert_fits(kernel, 90, tmp_path)


def test_causal_attention_masks_only_its_diagonal_and_starts_with_its_longest_strips():
    inputs = stored(*[(2, 512, 64)] * 3, dtype=braze.bfloat16)
    plan = plan_of(causal(*inputs))
    code = triton_plans.kernel_code(*plan.steps, plan)
    clear, masked = re.findall(
        r"scf\.for .*?scf\.yield", compiler.compile_source(code.source, 90).asm["ttir"], re.S
    )
    assert "cmpi sle" in masked and "cmpi" not in clear
    arrays = [
        np.ones(2 * 512 * 64, braze.bfloat16.numpy) * (x in plan.schedule.inputs)
        for x in code.interface.storages
    ]
    buffers = [*((x.ctypes.data, x.nbytes) for x in arrays), STATUS]
    interpret(code.source, 2, [address for address, _ in buffers], buffers)
    written = arrays[-1].reshape(2, 512, 64).any(2)
    assert written[:, -code.tiling[0] :].all() and written.sum() == 2 * code.tiling[0]


@pytest.mark.parametrize("width", [128, 256])
def test_float64_attention_fits_a_gpu_with_little_shared_memory(width):
    plan = plan_of(
        *with_gradients(causal)(*stored(*[(1, 300, width)] * 4, dtype=braze.float64))[1:], capability=86
    )
    assert (Form.ATTENTION in [step.form for step in plan.steps]) == (width == 128)
    sources = [
        triton_plans.candidates(x, plan)[-1].source
        for x in plan.steps
        if x.form in (Form.ATTENTION, Form.DOT)
    ]
    assert max(binary.shared_bytes for binary in compiler.binaries(sources, 86)) <= SHARED_LIMITS[86]


def test_a_plans_kernels_compile_side_by_side(monkeypatch):
    def meeting(source, capability, compile=compiler._compiled):
        together.wait(30)
        return compile(source, capability)

    (x,), together = stored((77,)), threading.Barrier(2)
    sources = [
        triton_plans.kernel_code(plan.steps[0], plan).source for plan in map(plan_of, (x.sinh(), x.cosh()))
    ]
    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "0")
    monkeypatch.setattr(compiler, "_compiled", meeting)
    monkeypatch.setattr(compiler.os, "sched_getaffinity", lambda _: {0, 1})
    assert len({binary.cubin for binary in compiler.binaries(sources, 90)}) == 2


def test_float32_convolutions_follow_cudnns_flag(monkeypatch):
    x, w = stored((4, 32, 16, 16), (64, 32, 3, 3))
    monkeypatch.setattr(braze.backends.cudnn, "allow_tf32", True)
    assert "tf32" in products(F.conv2d(x, w))[1][0].asm["ptx"]
    monkeypatch.setattr(braze.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(braze.backends.cuda.matmul, "allow_tf32", True)
    assert "tf32" not in products(F.conv2d(x, w))[1][0].asm["ptx"]


def test_float32_is_exact_unless_the_flag_allows_tf32(monkeypatch):
    x, w = stored((256, 256), (256, 256))
    exact = compiled(x @ w)[0].asm["ptx"]
    assert "tf32" not in exact and "fma.rn.f32" in exact
    monkeypatch.setattr(braze.backends.cuda.matmul, "allow_tf32", True)
    assert "tf32" in compiled(x @ w)[0].asm["ptx"]


def test_offsets_are_64_bit_only_when_a_tensor_needs_them():
    (line,) = stored((1 << 16,))
    sources = [
        braze.debug.dump(line[:, None] + line[:n], stage="source", backend="triton") for n in (8, 1 << 16)
    ]
    assert ["program_id(0).to(tl.int64)" in source for source in sources] == [False, True]
    assert len(compiled(line[:, None] + line)) == 1


def test_a_position_past_32_bits_is_exact_with_no_large_tensor():
    first, _ = compiled((braze.arange(3 << 30) & 7).sum())
    assert "program_id(0).to(tl.int64)" in first.src.fn.src


def test_a_loop_past_31_bits_counts_in_64():
    (x,) = stored((1,))
    (kernel,) = compiled(x.expand(3 << 30).cumsum(0))
    assert re.search(r"scf\.for .*: i64", kernel.asm["ttir"])


def test_scatters_use_atomics_unless_asked_to_be_deterministic(monkeypatch):
    x, at = stored((100, 64), (100,))
    added = x.index_add(0, at.long(), x)
    assert "atomic_add" in braze.debug.dump(added, stage="source", backend="triton")
    monkeypatch.setattr(settings, "deterministic", True)
    assert "atomic_add" not in braze.debug.dump(added, stage="source", backend="triton")


def test_a_long_reduction_is_split_across_programs():
    (x,) = stored((1 << 22,))
    plan = plan_of(x.sum())
    assert [triton_plans.kernel_code(step, plan).programs for step in plan.steps] == [512, 1]


def test_a_deep_matmul_with_a_small_result_is_split_across_programs():
    x, w = stored((1 << 16, 64), (1 << 16, 64), dtype=braze.bfloat16)
    plan = plan_of(x.T @ w)
    assert [step.form for step in plan.steps] == [Form.DOT, Form.REDUCE]
    assert triton_plans.kernel_code(plan.steps[0], plan).programs == 128


SAMPLE = {
    "gelu chain": (lambda x, y: F.gelu(x * y + 1).tanh(), (1000, 1001), (1001,)),
    "transpose": (lambda x, y: x.T + y, (500, 300), (300, 500)),
    "softmax": (lambda x: x.softmax(1), (512, 4096)),
    "long softmax": (lambda x: x.softmax(1), (16, 50257)),
    "layer norm": (lambda x, w: F.layer_norm(x, (768,), w, w), (2048, 768), (768,)),
    "column variance": (lambda x: x.var(0), (4096, 1000)),
    "scan": (lambda x: x.cumsum(1), (64, 5000)),
    "gather": (lambda x, at: x[at.long()], (1000, 64), (300,)),
    "scatter": (lambda x, at: x.index_add(0, at.long(), x[:300] * 2), (1000, 64), (300,)),
    "linear": (lambda x, w, b: F.linear(x, w, b).relu(), (333, 517), (451, 517), (451,)),
    "convolution": (lambda x, w: F.conv2d(x.half(), w.half(), padding=1), (8, 40, 27, 27), (64, 40, 3, 3)),
}


@pytest.mark.parametrize("capability", [90, pytest.param(80, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", SAMPLE)
def test_kernels_neither_spill_nor_overflow_shared_memory(name, capability, tmp_path):
    function, *shapes = SAMPLE[name]
    for kernel in compiled(function(*stored(*shapes)), capability):
        assert_fits(kernel, capability, tmp_path)


@pytest.mark.parametrize("precision", ["bfloat16", "tf32", "float32", "float64"])
def test_every_tiling_of_a_large_matmul_fits(precision, tmp_path, monkeypatch):
    monkeypatch.setattr(braze.backends.cuda.matmul, "allow_tf32", precision == "tf32")
    x, w = stored((2048, 1024), (2048, 1024), dtype=getattr(braze, precision, braze.float32))
    plan = plan_of(x @ w.T)
    codes = triton_plans.candidates(*plan.steps, plan)
    assert len(codes) > 1
    for code in codes:
        assert_fits(compiler.compile_source(code.source, 90), 90, tmp_path)


def attention_codes(plan):
    return [triton_plans.kernel_code(step, plan) for step in plan.steps if step.form is Form.ATTENTION]


@pytest.mark.parametrize(
    "function", [causal, lambda q, k, v: by_hand(q, k, v, 0.5)], ids=["causal", "by hand"]
)
@pytest.mark.parametrize("dtype", [braze.float32, braze.bfloat16], ids=str)
def test_attention_stores_no_scores_and_sweeps_the_keys_once_forward(function, dtype):
    inputs = stored(*[(2, 1024, 64)] * 4, dtype=dtype)
    forward, backward = plan_of(function(*inputs[:3])), plan_of(*with_gradients(function)(*inputs))
    for plan, sweeps in ((forward, [1]), (backward, [2, 1])):
        assert max(storage.size for storage in plan.home) == inputs[0].numel()
        # A causal sweep takes the tiles on the diagonal in a loop of their own.
        loops = [count * (1 + (function is causal)) for count in sweeps]
        assert [code.source.text.count("for start") for code in attention_codes(plan)] == loops
        assert all(step.form is Form.ATTENTION for step in plan.steps) or function is not causal


@pytest.mark.parametrize(
    ("dtype", "width", "capability"),
    [(braze.bfloat16, 128, 90), pytest.param(braze.float32, 40, 80, marks=pytest.mark.long)],
    ids=str,
)
def test_attention_and_its_gradients_fit(dtype, width, capability, tmp_path):
    plan = plan_of(*with_gradients(causal)(*stored(*[(2, 1000, width)] * 4, dtype=dtype))[1:])
    by_query, by_key = (compiler.compile_source(code.source, capability) for code in attention_codes(plan))
    for kernel in (by_query, by_key):
        assert_fits(kernel, capability, tmp_path)
        assert ("wgmma" in kernel.asm["ptx"]) == (capability == 90) and "atom" not in kernel.asm["ptx"]


def test_a_kernel_that_outgrows_tensor_memory_is_refused():
    x, w = stored((2048, 1024), (2048, 1024), dtype=braze.bfloat16)
    plan, gpu = plan_of(x @ w.T), SimpleNamespace(name="B200", shared_limit=SHARED_LIMITS[90])
    binary = compiler.binary(triton_plans.kernel_code(*plan.steps, plan).source, 100)
    assert binary.tensor_columns > 0 and not launches.shortage(gpu, binary)
    assert "tensor memory" in launches.shortage(gpu, replace(binary, tensor_columns=1024))


def test_the_interpreter_stops_a_kernel_that_leaves_its_buffers():
    (x,) = stored((100,))
    plan, memory = plan_of(x.exp()), np.zeros(100, np.float32)
    source, address = triton_plans.kernel_code(*plan.steps, plan).source, memory.ctypes.data
    with pytest.raises(RuntimeError, match="outside its buffers"):
        interpret(source, 1, [address, address, STATUS[0]], [(address, memory.nbytes - 4), STATUS])
    interpret(source, 1, [address, address, STATUS[0]], [(address, memory.nbytes), STATUS])
    assert memory.tolist() == [1] * 100


def test_philox_is_the_same_in_every_backend():
    assert philox_rounds(0, 0) == 0x6627E8D5E169C58D  # Random123's known answer for a zero key and counter.
    bits = braze.extend.composite(_philox_of)
    counters = np.array([0, 1, 1 << 40, 12345])
    expected = philox_rounds(np.int64(-987654321987), counters)
    pending = bits(braze.tensor(counters), -987654321987)
    plan, result = plan_of(pending), np.zeros(4, np.int64)
    code = triton_plans.kernel_code(plan.steps[0], plan)
    buffers = [(array.ctypes.data, array.nbytes) for array in (counters, result)]
    interpret(
        code.source,
        1,
        [counters.ctypes.data, result.ctypes.data, -987654321987, STATUS[0]],
        [*buffers, STATUS],
    )
    assert result.tolist() == expected.tolist() == pending.tolist()


def _philox_of(counter: "Value", seed: "Operand"):  # noqa: F821
    return braze.ir.philox(seed, counter)

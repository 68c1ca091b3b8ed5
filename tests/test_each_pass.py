"""Each pass's own output, and proof that the driver's checks notice a broken one."""

import dataclasses
from pathlib import Path

import networkx as nx
import pytest

import braze
import braze.nn.functional as F
from braze import debug, ir
from braze.core.recording.host_memory import dense_node
from braze.ir.graph import Graph
from braze.ir.kernel import Form
from braze.ir.passes import pipeline
from braze.ir.primitives import sources
from braze.ir.verifier import CompilerError
from braze.runtime import plans, realize
from braze.runtime.cpu.kernels import HARDWARE

NAMES = list(pipeline.PASSES)


def stored(*shapes):
    return [braze.rand(shape).realize() for shape in shapes]


def around(name, *tensors, **options):
    """Return the IR before a pass and after it."""
    program, options = (
        realize.program_for(list(map(dense_node, tensors))),
        pipeline.Options(**options, device=HARDWARE),
    )
    stops = [*NAMES, None][NAMES.index(name) :][:2]
    return [pipeline.run(plans.recorded_graph(program), options, stop=stop) for stop in stops]


def ops(graph):
    return sorted(op for _, op in graph.network.nodes(data="op") if op not in ("parameter", "number"))


def test_every_pass_is_listed_and_tested():
    files = {path.stem for path in Path(pipeline.__file__).parent.glob("*.py")}
    parts = {"autodiff", "batch", "choose_stored", "masked_convolutions", "parallel_routines", "winograd"}
    assert files - set(NAMES) == {"__init__", "pipeline", *parts}
    assert [name for name in NAMES if f"test_{name}" not in globals()] == []


def test_replacing_a_value_edits_the_network():
    x = sources.parameter((3,), braze.float32)
    dropped = ir.neg(inner := ir.exp(x))
    graph = Graph([x], [], [total := dropped + dropped, dropped])
    network, twin = graph.network, graph.copy()
    graph.replace(dropped, new := ir.sin(inner))
    assert graph.network is network and graph.outputs == [total, new] and total.operands == (new, new)
    assert set(network.edges) == {(x, inner, 0), (inner, new, 0), (new, total, 0), (new, total, 1)}
    assert network.nodes[new] == {"op": "sin", "shape": (3,), "dtype": braze.float32}
    graph.replace(new, x)
    assert (ops(graph), ops(twin)) == (["add"], ["add", "exp", "neg"])


def test_inline():
    (x,) = stored((4, 3))
    before, after = around("inline", x.exp()[braze.tensor([1, 2]) + 1])
    assert set(ops(before)) == {"call"} and "call" not in ops(after) and {"exp", "gather"} <= set(ops(after))
    assert [check.attributes["complaint"].error for check in after.checks] == [IndexError]


def test_simplify():
    (x,) = stored((4, 3))
    before, after = around("simplify", x.exp().t().t() + x.exp().double().float())
    assert (ops(before).count("exp"), ops(after)) == (2, ["add", "exp"])


def test_apply_extensions():
    def to_cosines(network):
        nx.set_node_attributes(
            network, {node: "cos" for node, op in network.nodes(data="op") if op == "sin"}, "op"
        )
        return network

    (x,) = stored((4,))
    before, after = around("apply_extensions", x.sin() * x.cos(), extensions=[to_cosines])
    assert (ops(before), ops(after)) == (["cos", "mul", "sin"], ["cos", "mul"])


def test_expand_convolutions():
    before, after = around("expand_convolutions", F.conv2d(*stored((2, 8, 9, 9), (16, 8, 3, 3))))
    assert (
        ops(before) == ["convolve"]
        and "convolve" not in ops(after)
        and {"patches", "matmul"} <= set(ops(after))
    )


def test_find_attention():
    query, key, value = stored(*[(2, 40, 16)] * 3)
    result = (query @ key.mT).softmax(-1) @ value
    before, after = around("find_attention", result)
    assert [ops(graph).count(op) for graph in (before, after) for op in ("matmul", "attention")] == [
        2,
        0,
        0,
        1,
    ]
    assert "= attention(" in debug.dump(result) and "= attention(" not in debug.dump(
        result, stage="simplified"
    )


def test_merge_products():
    lefts, rights = stored(*[(20, 4)] * 5), stored(*[(4, 30)] * 5)
    before, after = around(
        "merge_products", sum((x @ y for x, y in zip(lefts[1:], rights[1:])), lefts[0] @ rights[0])
    )
    assert ops(before).count("matmul") == 5 and "add" not in ops(after)
    assert [x.operands[0].shape for x in after.nodes if x.primitive.name == "matmul"] == [(20, 20)]


def test_pack_weights():
    (x,), layer = stored((8, 100)), braze.nn.Linear(100, 200).requires_grad_(False)
    braze.realize(*layer.parameters())
    before, after = around("pack_weights", layer(x))
    (preparation,) = after.preparations
    assert "panels" in set(ops(after)) - set(ops(before)) and len(after.inputs) == len(before.inputs) + 1
    assert after.inputs[preparation.position] not in after.network
    assert preparation.graph.outputs[0].shape == (-(-200 // HARDWARE.panel), 100, HARDWARE.panel)


def test_lower():
    x, y = stored((8, 9), (9, 10))
    after = around("lower", ((x + 1).exp() @ y).sum(1))[1]
    assert [step.form for step in after.steps] == [Form.MAP, Form.DOT, Form.REDUCE]
    assert list(after.dependencies().edges) == [(0, 1), (1, 2)]


def test_fuse():
    before, after = around("fuse", stored((8, 90))[0].softmax(1))
    assert len(before.steps) >= 3 and [(step.form, step.writes) for step in after.steps] == [
        (Form.REDUCE, after.outputs)
    ]


def test_arrange():
    before, after = (x.steps[0] for x in around("arrange", stored((4, 5, 6))[0].exp()))
    assert [[axis.extent for axis in kernel.outer] for kernel in (before, after)] == [[4, 5, 6], [120]]
    assert (before.fastest, after.fastest) == (None, after.outer[0])


def test_split():
    before, after = around("split", stored((1 << 20,))[0].sum())
    parts, total = after.steps
    assert len(before.steps) == 1 and parts.outer[0].extent == total.inner[0].extent == HARDWARE.tasks


def update_and_reader():
    x, y = stored((30, 30), (30, 30))
    return x.exp(), y @ x


def test_order():
    before, after = around("order", *update_and_reader(), donated=[0])
    assert [[step.form.value for step in x.steps] for x in (before, after)] == [
        ["map", "dot"],
        ["dot", "map"],
    ]


@pytest.mark.parametrize("donated", [[], [0]])
def test_plan_memory(donated):
    schedule = (plan := around("plan_memory", *update_and_reader(), donated=donated)[1]).schedule
    assert [plan.home[x] in schedule.inputs for x in schedule.outputs] == [bool(donated), False]


def _mistyped(graph):
    graph.outputs[0].dtype = braze.float64
    return graph


def _unwired(graph):
    graph.network.remove_edge(graph.outputs[0].operands[0], graph.outputs[0])
    return graph


def _shifted(schedule):
    (store,) = schedule.steps[0].stores
    kernel = dataclasses.replace(
        schedule.steps[0], stores=(dataclasses.replace(store, index=store.index + 1),)
    )
    return dataclasses.replace(schedule, steps=[kernel, *schedule.steps[1:]])


@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("simplify", _mistyped, "must have the dtype float32"),
        ("merge_products", _unwired, "edges do not show"),
        ("arrange", _shifted, "past a buffer's end"),
        ("order", lambda x: dataclasses.replace(x, steps=x.steps[::-1]), "nothing has written"),
        (
            "plan_memory",
            lambda x: dataclasses.replace(x, home=dict.fromkeys(x.home, x.schedule.inputs[0])),
            "overwritten",
        ),
    ],
)
def test_the_driver_names_the_pass_that_broke_the_ir(name, damage, complaint, monkeypatch):
    x, sound = stored((8, 8))[0], pipeline.PASSES[name]
    monkeypatch.setitem(pipeline.PASSES, name, lambda *given: damage(sound(*given)))
    with pytest.raises(CompilerError, match=f"after the {name} pass.*{complaint}"):
        debug.dump(x.exp() @ x, stage="kernels")


def test_split_complex():
    z = braze.rand(4, 3, dtype=braze.complex64).realize()
    before, after = around("split_complex", z * z.conj().exp())
    assert any(node.dtype.is_complex for node in before.nodes)
    assert {node.dtype for node in after.nodes} <= {braze.float32, braze.int64, braze.bool}
    assert [x.shape for x in (*after.inputs, *after.outputs)] == [(4, 3, 2)] * 2
    assert {"cos", "sin", "interleave"} <= set(ops(after))
    # A real factor has no imaginary part to multiply by.
    assert ops(around("split_complex", z @ stored((3, 4))[0].cfloat())[1]).count("matmul") == 2


def test_carry_storage_types():
    narrow = stored((8,))[0].to(braze.float8_e4m3fn).realize()
    before, after = around("carry_storage_types", narrow.float().to(braze.uint16))
    assert [x.dtype for x in (*before.inputs, *before.outputs)] == [braze.float8_e4m3fn, braze.uint16]
    assert [x.dtype for x in (*after.inputs, *after.outputs)] == [braze.uint8, braze.int16]
    assert {node.dtype for node in after.nodes} <= set(ir.dtypes.ALL)


def test_expand_fourier():
    def after(length, has_routines):
        z = braze.rand(2, length, dtype=braze.complex64).realize()
        program = realize.program_for([dense_node(braze.fft.fft(z))])
        options = pipeline.Options(device=dataclasses.replace(HARDWARE, has_routines=has_routines))
        return ops(pipeline.run(plans.recorded_graph(program), options, stop="lower"))

    assert after(64, True).count("transform") == 1
    assert after(101, True).count("transform") > 1  # A large prime is a convolution of smoother lengths.
    assert not {"transform", "host"} & {*after(64, False), *after(101, False)}


def test_expand_routines():
    (x,), lstm = stored((3, 2, 4)), braze.nn.LSTM(4, 5)
    with braze.no_grad():
        program = realize.program_for([dense_node(lstm(x)[0].argsort())])

    def after(has_routines):
        options = pipeline.Options(device=dataclasses.replace(HARDWARE, has_routines=has_routines))
        return ops(pipeline.run(plans.recorded_graph(program), options, stop="lower"))

    assert {"loop", "order"} <= set(after(True)) and "host" not in after(True)
    assert not {"loop", "order"} & set(after(False)) and "host" not in after(False)
    assert after(False).count("tanh") == 2 * 3


def test_align_factors():
    def padded(depth):
        a, b = stored((512, depth), (depth, 512))
        program = realize.program_for([dense_node(a @ b)])
        options = pipeline.Options(device=dataclasses.replace(HARDWARE, aligned_elements=8, panel=None))
        graph = pipeline.run(plans.recorded_graph(program), options, stop="lower")
        return [node.shape for node in graph.nodes if node.primitive.name == "pad"]

    assert padded(301) == [(512, 304)] and padded(300) == padded(9) == []

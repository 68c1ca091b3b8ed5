"""`autograd.graph`, the nodes of the tape and the copies of views. Each test runs on braze and PyTorch."""

import pytest
import torch

import braze
from tests.oracle import rows

both = pytest.mark.parametrize("t", [braze, torch], ids=["braze", "torch"])


def leaves(t, *values):
    return [t.tensor(value, requires_grad=True) for value in values]


@both
def test_a_node_is_one_object_with_notes_and_saved_tensors(t):
    x, w = leaves(t, [1.0, 2.0], [3.0, 4.0])
    product = x * w
    result = product.exp()
    result.grad_fn.metadata["note"] = 1
    assert result.grad_fn is result.grad_fn and result.grad_fn.metadata == {"note": 1}
    assert isinstance(result.grad_fn, t.autograd.graph.Node)
    assert result.grad_fn._sequence_nr() > product.grad_fn._sequence_nr()
    assert product.grad_fn._saved_other.tolist() == [3, 4] and not hasattr(product.grad_fn, "_saved_result")
    assert [part.output_nr for part in x.unbind()] == [0, 1]
    result.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        _ = product.grad_fn._saved_self


@both
def test_the_node_of_a_custom_function_is_its_context(t):
    class Noted(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.note = "kept"
            ctx.save_for_backward(x)
            return x * 2

    result = Noted.apply(*leaves(t, 3.0))
    assert (result.grad_fn.note, result.grad_fn.saved_tensors[0].item()) == ("kept", 3)


@both
def test_hooks_around_a_leafs_accumulation(t):
    (x,), log = leaves(t, 1.0), []
    node = t.autograd.graph.get_gradient_edge(x).node
    handle = node.register_prehook(lambda outputs: log.append("before") or (outputs[0] * 10,))
    node.register_hook(lambda inputs, outputs: log.append((inputs, outputs[0].item(), x.grad.item())))
    x.register_hook(lambda grad: log.append("tensor") or grad + 1)
    x.register_post_accumulate_grad_hook(lambda leaf: log.append("accumulated"))
    assert t.autograd.grad(x * 2, x)[0].item() == 3 and log == ["tensor"]
    (x * 2).backward()
    assert log[1:] == ["tensor", "before", "accumulated", ((), 30, 30)]
    handle.remove()
    (x * 2).backward(inputs=[x])
    assert log[-1] == ((), 3, 33) and node.variable is x


@both
def test_an_expanded_leaf_leads_to_its_accumulation(t):
    (x,) = leaves(t, [1.0])
    assert x.expand_as(x).grad_fn.next_functions[0][0].variable is x


@both
def test_gradient_edges_stand_for_tensors(t):
    graph, (x,) = t.autograd.graph, leaves(t, [1.0, 2.0])
    middle = (x * 3).unbind()[1]
    result = middle * middle
    inner, outer = graph.get_gradient_edge(middle), graph.GradientEdge(result.grad_fn, 0)
    assert inner.node is middle.grad_fn and inner.output_nr == 1
    assert t.autograd.grad(result, inner, retain_graph=True)[0].item() == 12
    assert t.autograd.grad([outer], [x], [t.tensor(2.0)], retain_graph=True)[0].tolist() == [0, 72]
    t.autograd.backward(inner, t.tensor(1.0), inputs=[graph.get_gradient_edge(x)])
    assert x.grad.tolist() == [0, 3]
    with pytest.raises(RuntimeError, match="does not require"):
        graph.get_gradient_edge(t.ones(1))


@both
def test_a_hook_on_several_gradients(t):
    (a, b), log = leaves(t, 2.0, 3.0), []
    first = a * 1
    c, d = first * b, first * 5
    register = t.autograd.graph.register_multi_grad_hook
    first.register_hook(lambda grad: log.append("later"))
    handle = register((b * 1, c, d), lambda grads: log.append([x if x is None else x.item() for x in grads]))
    register((c, first), lambda grad: log.append(grad.item()), mode="any")
    (c * 7).backward(retain_graph=True)
    (c + d * 2).backward(retain_graph=True)
    t.autograd.grad(c * 4 + d, c, retain_graph=True)
    handle.remove()
    d.backward()
    assert log == [[None, 7, None], 7, "later", [None, 1, 2], 1, "later", [None, 4, None], 4, "later", 5]
    with pytest.raises(ValueError, match="mode"):
        register((a,), print, mode="some")


@both
def test_saved_tensors_may_be_written_to_on_request(t):
    (x,), allow = leaves(t, [1.0, 2.0]), t.autograd.graph.allow_mutation_on_saved_tensors
    with allow():
        middle = x.clone()
        result = (middle**2).sum()
        middle.sin_()
        result.backward()
        with pytest.raises(RuntimeError, match="nested"), allow():
            pass
    assert x.grad.tolist() == [2, 4]


@pytest.mark.parametrize(
    "source",
    rows("""
    t.alias_copy(x); t.slice_copy(x, -1, 1, None, 2); t.view_copy(x.t(), [8]); t.detach_copy(x)
    t.view_as_real_copy(t.view_as_complex_copy(x.detach().view(4, 2)))
    t.t_copy(x.detach(), out=t.zeros(4, 2))
    t.view_copy(x.detach(), t.int32)
    """),
)
def test_copies_of_views(source):
    outcomes = []
    for t in (braze, torch):
        x = t.arange(8.0).view(2, 4).requires_grad_()
        result = eval(source, {"t": t, "x": x})
        if result.requires_grad and "detach" not in source:
            result.square().sum().backward()
        x.data.zero_()
        outcomes.append((result.tolist(), result.stride(), x.grad is None or x.grad.tolist()))
    assert outcomes[0] == outcomes[1]

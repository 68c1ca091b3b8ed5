"""Users' passes, written with networkx alone."""

import threading

import networkx as nx
import pytest

import braze
import braze.nn.functional as F
from braze import debug
from braze.extend import PassError, graph_pass


def nodes(network, op):
    return [node for node, own in network.nodes(data="op") if own == op]


def sines_to_cosines(network):
    nx.set_node_attributes(network, dict.fromkeys(nodes(network, "sin"), "cos"), "op")
    return network


def negate_outputs(network):
    for node, data in list(network.nodes(data=True)):
        if data["output"]:
            network.add_node(("minus", node), op="neg", shape=data["shape"], dtype=data["dtype"], output=True)
            network.add_edge(node, ("minus", node), key=0)
            data["output"] = False
    return network


def long_sine(x):
    """Enough calls for the plan to be kept on disk."""
    for _ in range(20):
        x = x + 0
    return x.sin().sum().item()


def test_plans_stay_on_their_own_side_of_the_block():
    x, block, elsewhere = braze.zeros(4).realize(), graph_pass(sines_to_cosines), []
    for _ in range(2):
        built = debug.counters().plans_built
        assert long_sine(x) == 0
        with block:
            assert long_sine(x) == 4
            thread = threading.Thread(target=lambda: elsewhere.append(long_sine(x)))
            thread.start()
            thread.join()
            with graph_pass(negate_outputs):
                assert long_sine(x) == -4
            assert [long_sine(x[:size]) for size in (2, 3, 4)] == [2, 3, 4]
        assert long_sine(x) == 0
    assert elsewhere == [0, 0] and debug.counters().plans_built == built + 1


def test_a_pass_gets_what_debug_graph_shows_and_the_tools_see_its_work():
    y, seen = braze.rand(3, 4).realize().sin().sum(1), []
    shown = debug.graph(y)
    with graph_pass(lambda network: seen.append(network.copy()) or network), graph_pass(sines_to_cosines):
        assert nodes(debug.graph(y), "cos") and "cos(" in debug.dump(y, stage="kernels")
        with debug.trace() as trace, debug.check_kernels():
            y.realize()
    assert nx.utils.graphs_equal(seen[0], shown) and trace.kernels[0].name == "sin + sum"


@pytest.mark.usefixtures("fused")
def test_relabelling_and_shuffling_change_no_result():
    def renumbered(network):
        fresh = nx.MultiDiGraph()
        fresh.add_nodes_from(list(network.nodes(data=True))[::-1])
        fresh.add_edges_from(list(network.edges(keys=True))[::-1])
        return nx.convert_node_labels_to_integers(fresh)

    def step():
        braze.manual_seed(0)
        table, conv = braze.nn.Embedding(9, 6), braze.nn.Conv2d(2, 3, 3, padding=1, stride=2)
        x = conv(table(braze.arange(40).view(2, 2, 10) % 9)).flip(2).cumsum(1).bfloat16().float()
        x[0, 1] = 2.0
        x = braze.cat([F.pad(x, (1, 0)), x], -1).flatten(2).sort().values
        F.cross_entropy(F.scaled_dot_product_attention(x, x, x)[:, 0], braze.tensor([1, 2])).backward()
        return [parameter.grad.tolist() for parameter in (table.weight, conv.weight, conv.bias)]

    wanted = step()
    with graph_pass(renumbered):
        assert step() == wanted
        with pytest.raises(IndexError, match="out of bounds"):
            braze.zeros(3)[braze.arange(2) + 2].tolist()


def test_a_pass_may_add_constants_and_drop_inputs():
    def constant(network):
        result = nx.MultiDiGraph()
        result.add_node("sevens", op="constant", value=7, shape=[2], dtype="float32", output=True)
        return result

    y = braze.rand(2).realize().exp()
    with graph_pass(constant):
        assert y.tolist() == [7, 7]


FAULTS = {
    "network = None": "NoneType, not a networkx.MultiDiGraph",
    "network = nx.DiGraph(network)": "DiGraph, not",
    "network.add_edge('%1', '%0', key=1)": "a cycle through node '%[01]'",
    "network.remove_node('%0')": r"node '%1', which has incoming edges with the keys \[1\]",
    "network.remove_edge('in1', '%1')": "node '%1'.*has 1 operands, not 2",
    "network.add_edge('in1', '%0')": r"node '%0'.*keys \[0, 0\]",
    "network.add_node('new')": "node 'new', which has no 'op'",
    "data['%0']['op'] = 'softmax'": "node '%0', which has the op 'softmax'",
    "data['%0']['op'] = 'attention'": "node '%0', which has the op 'attention'",
    "data['%0']['op'] = 'bitwise_not'": "node '%0'.*not defined for float32",
    "data['%0']['op'] = 'permute'": "node '%0'.*lacks the attribute 'order'",
    "data['%0'].update(op='flip', dims=1)": "node '%0'.*malformed attribute",
    "data['%0'].update(op='reshape', shape=(7,))": "node '%0'.*does not follow",
    "data['%0']['shape'] = (3, 2)": "node '%0'.*another shape",
    "data['%0']['shape'] = 6": "node '%0', which has the shape 6",
    "data['%0']['dtype'] = 'int64'": "node '%0'.*must have the dtype float32",
    "data['%0']['dtype'] = 'real'": "node '%0'.*unknown dtype",
    "data['in0']['shape'] = (2, 300)": "node 'in0', which must keep its type",
    "network.add_node('in9', op='parameter', shape=(), dtype='bool')": "node 'in9'",
    "data['%2']['dims'] = (0,)": "node '%2'.*does not follow",
    "data['%2']['output'] = False": "no nodes for output 0, which was node '%2'",
    "data['%0']['output'] = True": "node '%0' as an output",
    "data['%0'].update(output=True, returns=0)": "node '%2' as output 0, which is taken",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_result_names_the_pass_and_the_node(fault):
    def careless(network):
        names = {"network": network, "data": network.nodes, "nx": nx}
        exec(fault, names)
        return names["network"]

    y = (braze.zeros(2, 3).realize().exp() + braze.ones(2, 3).realize()).sum(1, keepdim=True)
    with graph_pass(careless), pytest.raises(PassError, match=f"careless returned {FAULTS[fault]}"):
        y.realize()
    assert y.tolist() == [[6], [6]]


def test_an_error_in_a_pass_loses_nothing():
    y = braze.ones(2).realize() * 3
    with pytest.raises(KeyError) as raised, graph_pass(lambda network: network.nodes["absent"]):
        y.realize()
    assert raised.value.__notes__ == ["in the graph pass <lambda>"] and y.tolist() == [3, 3]

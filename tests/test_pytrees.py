"""`utils._pytree` against PyTorch's, and the transforms' use of it."""

import collections
import dataclasses

import pytest
import torch.utils._pytree as theirs

import braze
import braze.utils._pytree as ours
from tests.oracle import rows

Point = collections.namedtuple("Point", "x y")
PLAIN = {"a": [1, (2, None)], "b": collections.defaultdict(list, x=1.5), "c": collections.deque(["s"], 3)}
TREE = [PLAIN, Point(4, collections.OrderedDict(k=[]))]


def outcome(source, module):
    try:
        return repr(eval(source, {"p": module, "tree": TREE, "plain": PLAIN}))
    except (ValueError, TypeError) as error:
        return type(error)


@pytest.mark.parametrize(
    "source",
    rows("""
    p.tree_flatten(tree); p.tree_map(str, tree); p.tree_map(lambda a, b: (a, b), tree, p.tree_map(str, tree))
    p.tree_leaves(tree, lambda x: type(x) is tuple); p.tree_map_only(int, float, tree)
    p.tree_map_only(lambda x: x is None, str, tree); p.tree_map_(str, tree); p.tree_flatten_with_path(tree)
    p.tree_map_with_path(lambda path, x: (p.keystr(path), p.key_get(tree, path)), tree)
    p.tree_all(bool, tree); p.tree_any_only(float, bool, tree); p.treespec_pprint(p.tree_structure(tree))
    p.treespec_dumps(p.tree_structure(plain)); p.treespec_loads(p.treespec_dumps(p.tree_structure(plain)))
    p.tree_map(max, {"a": 1, "b": 5}, {"b": 2, "a": 3}); p.tree_map(max, [1], (2,)); p.tree_map(max, [1], [])
    p.tree_map(max, {"a": 1}, {"b": 1}); p.tree_unflatten([1], p.tree_structure([1, 2]))
    p._broadcast_to_and_flatten([0, 1], p.tree_structure(tree))
    p._broadcast_to_and_flatten([0], p.tree_structure(tree))
    len({p.tree_structure(x) for x in ([1], [2], (1,), {"a": 1}, {"b": 1})})
    [(s := p.tree_structure(tree)).num_nodes, s.num_leaves, s.num_children, s.child(1).context]
    p.register_pytree_node(list, None, None)
    """),
)
def test_agrees_with_pytorch(source):
    assert outcome(source, ours) == outcome(source, theirs)


def test_transforms_look_inside_registered_containers():
    @dataclasses.dataclass
    class Weights:
        scale: object
        bias: object = None

    ours.register_dataclass(Weights)
    gradient = braze.func.grad(lambda weights: (weights.scale**2).sum())(Weights(braze.tensor([1.0, 2.0])))
    assert (type(gradient), gradient.scale.tolist(), gradient.bias) == (Weights, [2, 4], None)

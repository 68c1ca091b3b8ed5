"""Pytrees: nested containers, taken apart into their leaves and a description of the rest.

Libraries register their own containers here, and the transforms in `func` then look inside those too.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import importlib
import json
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from braze.core.tensor.nested import registered
from braze.core.tensor.size import Size

PyTree = Context = DumpableContext = KeyEntry = Any
KeyPath = tuple[Any, ...]
FlattenFunc = FlattenFn = Callable[[Any], tuple[list[Any], Any]]
FlattenWithKeysFunc = FlattenWithKeysFn = Callable[[Any], tuple[list[tuple[Any, Any]], Any]]
UnflattenFunc = UnflattenFn = Callable[[Iterable[Any], Any], Any]
ToDumpableContextFn = FromDumpableContextFn = Callable[[Any], Any]
IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: Any
    unflatten_fn: Any
    flatten_with_keys_fn: Any


class _SerializeNodeDef(NamedTuple):
    typ: Any
    serialized_type_name: str | None
    to_dumpable_context: Any
    from_dumpable_context: Any


SUPPORTED_NODES: dict[Any, NodeDef] = registered
SUPPORTED_SERIALIZED_TYPES: dict[Any, _SerializeNodeDef] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str | None, Any] = {}


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


# Kinds of node


def register_pytree_node(
    cls: Any, flatten_fn: Any, unflatten_fn: Any, *, serialized_type_name: str | None = None,
    to_dumpable_context: Any = None, from_dumpable_context: Any = None, flatten_with_keys_fn: Any = None,
) -> None:  # fmt: skip
    """Make a class a container. `flatten_fn` gives children and a context, which `unflatten_fn` takes."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError(f"{cls} needs both to_dumpable_context and from_dumpable_context, or neither")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    saved = _SerializeNodeDef(cls, serialized_type_name, to_dumpable_context, from_dumpable_context)
    SUPPORTED_SERIALIZED_TYPES[cls], SERIALIZED_TYPE_TO_PYTHON_TYPE[serialized_type_name] = saved, cls


def _register_pytree_node(cls: Any, flatten_fn: Any, unflatten_fn: Any, **options: Any) -> None:
    """The older spelling, which replaces an earlier registration."""
    SUPPORTED_NODES.pop(cls, None)
    register_pytree_node(cls, flatten_fn, unflatten_fn, **options)


_private_register_pytree_node = _register_pytree_node


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls]
    SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name, None)


def register_dataclass(
    cls: Any, *, field_names: list[str] | None = None, drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:  # fmt: skip
    """Make a dataclass a container of those of its fields that are not None."""
    dropped = drop_field_names or []
    names = field_names or [x.name for x in dataclasses.fields(cls) if x.init and x.name not in dropped]

    def with_keys(node: Any) -> tuple[list[Any], Any]:
        filled = [name for name in names if getattr(node, name) is not None]
        empty = [name for name in names if name not in filled]
        return [(GetAttrKey(name), getattr(node, name)) for name in filled], [filled, empty]

    def flatten(node: Any) -> tuple[list[Any], Any]:
        pairs, context = with_keys(node)
        return [child for _, child in pairs], context

    def unflatten(children: Iterable[Any], context: Any) -> Any:
        return cls(**dict(zip(context[0], children)), **dict.fromkeys(context[1]))

    _register_pytree_node(
        cls, flatten, unflatten, serialized_type_name=serialized_type_name, flatten_with_keys_fn=with_keys
    )


def register_constant(cls: Any) -> None:
    """Make a class's instances part of the structure, with no leaves."""

    def flatten(node: Any) -> tuple[list[Any], Any]:
        return [], node

    _register_pytree_node(cls, flatten, lambda _, node: node, flatten_with_keys_fn=flatten)


def _list_flatten(node: Any) -> tuple[list[Any], Any]:
    return list(node), None


def _dict_flatten(node: Any) -> tuple[list[Any], Any]:
    return list(node.values()), list(node)


def _dict_unflatten(children: Iterable[Any], keys: Any) -> dict[Any, Any]:
    return dict(zip(keys, children))


def _with_keys(flatten: Any, keys_of: Callable[[Any], Iterable[Any]]) -> Any:
    def flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
        children, context = flatten(node)
        return list(zip(keys_of(node), children)), context

    return flatten_with_keys


def _register_standard(kind: Any, flatten: Any, unflatten: Any, keys_of: Any, **options: Any) -> None:
    name, keyed = f"{kind.__module__}.{kind.__name__}", _with_keys(flatten, keys_of)
    register_pytree_node(
        kind, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=keyed, **options
    )


def _positions(node: Any) -> Iterable[Any]:
    return map(SequenceKey, range(len(node)))


def _keys(node: Any) -> Iterable[Any]:
    return map(MappingKey, node)


_register_standard(tuple, _list_flatten, lambda children, _: tuple(children), _positions)
_register_standard(list, _list_flatten, lambda children, _: list(children), _positions)
_register_standard(Size, _list_flatten, lambda children, _: Size(children), _positions)
_register_standard(dict, _dict_flatten, _dict_unflatten, _keys)
_register_standard(
    collections.namedtuple,
    lambda node: (list(node), type(node)),
    lambda children, kind: tuple.__new__(kind, children),
    lambda node: map(GetAttrKey, node._fields),
)
_register_standard(
    collections.OrderedDict, _dict_flatten, lambda x, keys: collections.OrderedDict(zip(keys, x)), _keys
)
_register_standard(
    collections.defaultdict,
    lambda node: (list(node.values()), [node.default_factory, list(node)]),
    lambda children, context: collections.defaultdict(context[0], zip(context[1], children)),
    _keys,
    to_dumpable_context=lambda context: {
        "default_factory_module": context[0].__module__,
        "default_factory_name": context[0].__qualname__,
        "dict_context": context[1],
    },
    from_dumpable_context=lambda saved: [
        getattr(importlib.import_module(saved["default_factory_module"]), saved["default_factory_name"]),
        saved["dict_context"],
    ],
)
_register_standard(collections.deque, lambda node: (list(node), node.maxlen), collections.deque, _positions)

BUILTIN_TYPES = frozenset(SUPPORTED_NODES) - {Size}
STANDARD_DICT_TYPES = frozenset({dict, collections.OrderedDict, collections.defaultdict})
_tuple_flatten = _list_flatten
_, _, _tuple_unflatten, _tuple_flatten_with_keys = SUPPORTED_NODES[tuple]
_, _, _list_unflatten, _list_flatten_with_keys = SUPPORTED_NODES[list]
_, _odict_flatten, _odict_unflatten, _dict_flatten_with_keys = SUPPORTED_NODES[collections.OrderedDict]


def is_namedtuple_class(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_namedtuple_instance(obj: Any) -> bool:
    return is_namedtuple_class(type(obj))


def is_namedtuple(obj: Any) -> bool:
    return is_namedtuple_class(obj if isinstance(obj, type) else type(obj))


def is_structseq_class(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "n_sequence_fields")


def is_structseq_instance(obj: Any) -> bool:
    return is_structseq_class(type(obj))


def is_structseq(obj: Any) -> bool:
    return is_structseq_class(obj if isinstance(obj, type) else type(obj))


def _get_node_type(tree: Any) -> Any:
    kind = type(tree)
    return collections.namedtuple if kind not in SUPPORTED_NODES and is_namedtuple_class(kind) else kind


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    return (is_leaf is not None and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


_is_leaf, _is_namedtuple_instance = tree_is_leaf, is_namedtuple_instance


# Structures


class TreeSpec:
    """A tree less its leaves: a kind of node, its context and its children's structures."""

    def __init__(self, type: Any, context: Any, children_specs: Iterable[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))  # A context is often a list.

    def __repr__(self, indent: int = 0) -> str:
        if self.type is None:
            return "*"
        children = f",\n{' ' * (indent + 2)}".join(x.__repr__(indent + 2) for x in self.children_specs)
        return f"TreeSpec({self.type.__name__}, {self.context}, [{children}])"

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"got {len(leaves)} leaves for a tree that holds {self.num_leaves}: {self}")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """Return the subtrees that lie where this structure has leaves."""
        if self.type is None:
            return [tree]
        kind = _get_node_type(tree)
        if kind in STANDARD_DICT_TYPES and self.type in STANDARD_DICT_TYPES:
            keys = self.context[1] if self.type is collections.defaultdict else self.context
            if set(keys) != set(tree):
                raise ValueError(f"Node keys mismatch; expected {keys}, but got {list(tree)}.")
            children = [tree[key] for key in keys]
        elif kind is not self.type:
            raise ValueError(f"Node type mismatch; expected {self.type}, but got {kind}.")
        else:
            children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
            if len(children) != self.num_children:
                raise ValueError(
                    f"Node arity mismatch; expected {self.num_children}, but got {len(children)}."
                )
            if kind is not collections.deque and context != self.context:
                raise ValueError(f"Node context mismatch; expected {self.context!r}, but got {context!r}.")
        return [
            part for spec, child in zip(self.children_specs, children) for part in spec.flatten_up_to(child)
        ]


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, ())


PyTreeSpec, _LEAF_SPEC = TreeSpec, LeafSpec()


def treespec_leaf() -> TreeSpec:
    return _LEAF_SPEC


def treespec_tuple(iterable: Iterable[TreeSpec] = (), /) -> TreeSpec:
    return TreeSpec(tuple, None, iterable)


def treespec_dict(mapping: Any = (), /, **more: TreeSpec) -> TreeSpec:
    children = dict(mapping, **more)
    return TreeSpec(dict, list(children), children.values())


def treespec_pprint(treespec: TreeSpec) -> str:
    return repr(treespec.unflatten([_LEAF_SPEC] * treespec.num_leaves))


def _described(spec: TreeSpec) -> dict[str, Any]:
    if spec.type is None:
        return {"type": None, "context": None, "children_spec": []}
    _, name, convert, _ = SUPPORTED_SERIALIZED_TYPES[spec.type]
    if name is None or spec.type is collections.namedtuple:
        raise NotImplementedError(f"treespec_dumps: {spec.type} has no serialized_type_name")
    context = json.dumps(spec.context) if convert is None else convert(spec.context)
    return {"type": name, "context": context, "children_spec": [*map(_described, spec.children_specs)]}


def _from_description(saved: dict[str, Any]) -> TreeSpec:
    if saved["type"] is None:
        return _LEAF_SPEC
    if saved["type"] not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        raise NotImplementedError(f"treespec_loads: {saved['type']} is not registered")
    kind, _, _, convert = SUPPORTED_SERIALIZED_TYPES[SERIALIZED_TYPE_TO_PYTHON_TYPE[saved["type"]]]
    context = (convert or json.loads)(saved["context"])
    return TreeSpec(kind, context, map(_from_description, saved["children_spec"]))


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    if protocol not in (None, 1):
        raise ValueError(f"treespec_dumps: unknown protocol {protocol}")
    return json.dumps([1, _described(treespec)])


def treespec_loads(serialized: str) -> TreeSpec:
    protocol, saved = json.loads(serialized)
    if protocol != 1:
        raise ValueError(f"treespec_loads: unknown protocol {protocol}")
    return _from_description(saved)


# Walks


def _flatten_into(leaves: list[Any], tree: Any, is_leaf: IsLeaf) -> TreeSpec:
    if tree_is_leaf(tree, is_leaf):
        leaves.append(tree)
        return _LEAF_SPEC
    kind = _get_node_type(tree)
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_flatten_into(leaves, child, is_leaf) for child in children])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _flatten_into(leaves, tree, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten: expected a TreeSpec, not {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    if tree_is_leaf(tree, is_leaf):
        yield tree
    else:
        for child in SUPPORTED_NODES[_get_node_type(tree)].flatten_fn(tree)[0]:
            yield from tree_iter(child, is_leaf)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*arguments: Any, **options: Any) -> list[Any]:
    return tree_leaves((arguments, options))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    collections.deque(map(func, leaves, *map(spec.flatten_up_to, rests)), 0)
    return tree


def map_only(kinds: Any, /) -> Callable[[Any], Any]:
    """Make a function leave alone whatever is not of these types, or fails this test."""
    are_types = isinstance(kinds, (type, tuple, types.UnionType))

    def decorate(func: Any) -> Any:
        @functools.wraps(func)
        def choosy(leaf: Any) -> Any:
            return func(leaf) if (isinstance(leaf, kinds) if are_types else kinds(leaf)) else leaf

        return choosy

    return decorate


def tree_map_only(kinds: Any, /, func: Any, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map(map_only(kinds)(func), tree, is_leaf=is_leaf)


def tree_map_only_(kinds: Any, /, func: Any, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map_(map_only(kinds)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Any, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Any, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(kinds: Any, /, pred: Any, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(pred(leaf) for leaf in tree_iter(tree, is_leaf) if isinstance(leaf, kinds))


def tree_any_only(kinds: Any, /, pred: Any, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(pred(leaf) for leaf in tree_iter(tree, is_leaf) if isinstance(leaf, kinds))


def _broadcast_to_and_flatten(tree: Any, treespec: TreeSpec, is_leaf: IsLeaf = None) -> list[Any] | None:
    """Repeat each leaf for all that lies below it in a deeper structure. None if it does not fit."""
    leaves, own = tree_flatten(tree, is_leaf)
    try:
        parts = own.flatten_up_to(treespec.unflatten([0] * treespec.num_leaves))
    except ValueError:
        return None
    return [leaf for leaf, part in zip(leaves, parts) for _ in tree_iter(part)]


def _with_paths(path: KeyPath, tree: Any, is_leaf: IsLeaf) -> Iterator[tuple[KeyPath, Any]]:
    if tree_is_leaf(tree, is_leaf):
        yield path, tree
        return
    if (flatten := SUPPORTED_NODES[_get_node_type(tree)].flatten_with_keys_fn) is None:
        raise ValueError(f"{type(tree)} was registered with no flatten_with_keys_fn, so it has no paths")
    for key, child in flatten(tree)[0]:
        yield from _with_paths((*path, key), child, is_leaf)


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    return list(_with_paths((), tree, is_leaf))


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    return spec.unflatten(func(*pair, *more) for pair, *more in zip(pairs, *map(spec.flatten_up_to, rests)))


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    return functools.reduce(lambda node, key: key.get(node), kp, obj)

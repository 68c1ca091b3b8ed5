"""The base of all optimizers: parameter groups, state, hooks, and the end of a training step."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from braze.autograd.api import RemovableHandle, add_hook
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.optim.step_counts import on_device
from braze.runtime.failures import was_undone
from braze.runtime.lazy import this_thread
from braze.runtime.realize import settle

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
Group: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[..., Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


# A default that each group must replace.
required = _Required()


class StepCount(float):
    """How the files of braze 0.1 hold a count of steps. Loading makes it a tensor."""

    __slots__ = ()

    def item(self) -> float:
        return float(self)


_global_hooks: dict[str, dict[Any, Hook]] = {"step_pre": {}, "step_post": {}}
# The attribute that holds an optimizer's own hooks for each event.
HOOK_TABLES = {
    f"{event}_{when}": f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
}
# The ids of the optimizers that are inside `step`.
_stepping: set[int] = set()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_hooks["step_pre"], hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_hooks["step_post"], hook)


def _forget_step(optimizer: Optimizer, known: int) -> None:
    """Take back the counts of a step whose writes were undone, and the state beyond the `known` entries."""
    for key in list(optimizer.state)[known:]:
        if isinstance(key, Tensor) and was_undone(key._cell.node):
            del optimizer.state[key]
    optimizer._forget_failed_step()


def _ending_a_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """Run the hooks around the outermost `step`, then compute all it recorded, so each step is one plan."""
    before, after = _global_hooks["step_pre"], _global_hooks["step_post"]

    @functools.wraps(step)
    def run(self: Optimizer, *arguments: Any, **options: Any) -> Any:
        if (identity := id(self)) in _stepping:
            return step(self, *arguments, **options)
        if before or self._optimizer_step_pre_hooks:
            for hook in [*before.values(), *self._hooks_for("step_pre")]:
                if (replaced := hook(self, (self, *arguments), options)) is not None:
                    if not isinstance(replaced, tuple) or len(replaced) != 2:
                        raise RuntimeError(f"a step pre-hook returns None or (args, kwargs), not {replaced}")
                    arguments, options = replaced[0][1:], replaced[1]
        known = len(self.state)
        try:
            _stepping.add(identity)
            result = step(self, *arguments, **options)
            _stepping.discard(identity)
            if after or self._optimizer_step_post_hooks:
                for hook in [*self._hooks_for("step_post"), *after.values()]:
                    hook(self, (self, *arguments), options)
            settle()
            if (flights := this_thread.pending.flights) is not None:
                flights.when_undone(functools.partial(_forget_step, self, known))
        except Exception:
            _forget_step(self, known)
            with contextlib.suppress(Exception):  # So that no later failure counts these writes again.
                settle()
            raise
        finally:
            _stepping.discard(identity)
        return result

    run.ends_a_step = run  # type: ignore[attr-defined]
    return run


def _imported(value: Any, parameter: Tensor, group: Group, key: Any = None) -> Any:
    """Return saved state with its tensors where and as the parameter is, copying only if it must."""
    if isinstance(value, Tensor):
        if key == "step":
            return value.to(parameter.device, dtypes.float32) if on_device(group) else value
        return value.to(
            parameter.device, parameter.dtype if parameter.dtype.is_floating_point else value.dtype
        )
    if isinstance(value, dict):
        return {name: _imported(item, parameter, group, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_imported(item, parameter, group) for item in value)
    return value


class Optimizer:
    """Subclass this and write `step`."""

    # Class-level defaults, for wrappers that never call __init__.
    _optimizer_step_pre_hooks: dict[Any, Hook] | None = None
    _optimizer_step_post_hooks: dict[Any, Hook] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if getattr(cls.step, "ends_a_step", None) is not cls.step:
            cls.step = _ending_a_step(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of dicts, not a single tensor")
        self.defaults = defaults
        self._add_tables()
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)
        self._warned_capturable_if_run_uncaptured = True

    def _add_tables(self) -> None:
        """Add the attributes that PyTorch's optimizers have, and leave out of their files."""
        for table in HOOK_TABLES.values():
            vars(self).setdefault(table, OrderedDict())
        self._zero_grad_profile_name = f"Optimizer.zero_grad#{type(self).__name__}.zero_grad"

    def add_param_group(self, param_group: Group) -> None:
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, not {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("optimizer parameters need a fixed order, which a set lacks; use a list")
        items = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in items if isinstance(item, tuple)]
        if names and len(names) != len(items):
            raise ValueError("either all parameters of a group have names or none has")
        parameters = param_group["params"] = [item[1] for item in items] if names else items
        if names:
            param_group["param_names"] = names
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"optimizer can only optimize tensors, not {type(parameter).__name__}")
            if not (parameter.is_leaf or parameter.retains_grad or self.defaults.get("differentiable")):
                raise ValueError("can't optimize a non-leaf Tensor")
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"a parameter group gives no value for the required option {name}")
        if len(set(map(id, parameters))) < len(parameters):
            warnings.warn("optimizer contains a parameter group with duplicate parameters", stacklevel=3)
        if self.param_groups and ("param_names" in param_group) != ("param_names" in self.param_groups[0]):
            raise ValueError("all optimizer param groups should be with/without names")
        taken = {id(parameter) for group in self.param_groups for parameter in group["params"]}
        if not taken.isdisjoint(map(id, parameters)):
            raise ValueError("some parameters appear in more than one parameter group")
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def _forget_failed_step(self) -> None:
        """Writes that depend on a failed computation undo themselves. Undo the state kept in Python."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter._grad = None
                elif parameter._grad is not None:
                    parameter._grad._edge = None
                    parameter._grad.zero_()

    def state_dict(self) -> dict[str, Any]:
        for hook in self._hooks_for("state_dict_pre"):
            hook(self)
        numbers: dict[int, int] = {}
        groups, position = [], 0
        for group in self.param_groups:
            listed = [numbers.setdefault(id(p), number) for number, p in enumerate(group["params"], position)]
            groups.append(
                {name: value for name, value in group.items() if name != "params"} | {"params": listed}
            )
            position += len(listed)
        state = {
            numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()
        }
        return self._passed_through("state_dict_post", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = self._passed_through("load_state_dict_pre", dict(state_dict))
        groups = copy.deepcopy(saved["param_groups"])
        sizes = [[len(group["params"]) for group in side] for side in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the loaded state dict has parameter groups of sizes {sizes[0]}, the optimizer {sizes[1]}"
            )
        parameters: dict[int, tuple[Tensor, Group]] = {}
        for group, own in zip(groups, self.param_groups):
            parameters.update(
                (key, (parameter, group)) for key, parameter in zip(group["params"], own["params"])
            )
            group["params"] = own["params"]
            if "param_names" in own:
                group.setdefault("param_names", own["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in saved["state"].items():
            if key in parameters:
                state[parameters[key][0]] = _imported(value, *parameters[key])
            else:
                state[key] = value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._hooks_for("load_state_dict_post"):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._add_tables()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for position, group in enumerate(self.param_groups):
            lines += [""] * (position > 0) + [f"Parameter Group {position}"]
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])

    def _hooks_for(self, event: str) -> list[Hook]:
        return list((getattr(self, HOOK_TABLES[event], None) or {}).values())

    def _passed_through(self, event: str, state: dict[str, Any]) -> dict[str, Any]:
        for hook in self._hooks_for(event):
            if (replaced := hook(self, state)) is not None:
                state = replaced
        return state

    def _add_hook(self, event: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
        self._add_tables()
        return add_hook(getattr(self, HOOK_TABLES[event]), hook, prepend)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        return self._add_hook("step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        return self._add_hook("step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return self._add_hook("state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return self._add_hook("state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return self._add_hook("load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return self._add_hook("load_state_dict_post", hook, prepend)

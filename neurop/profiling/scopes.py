"""Each submodule's path as a scope around its calls, in an unchanged Equinox, Flax or PyTorch model.

The classes' methods are wrapped while the scopes last. The modules themselves stay as they are, so the
function does the same work, and JAX writes the same program.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import FrameType
from typing import Any

import equinox as eqx
import jax

ROOT = "~"  # Starts the name of an outermost module.
_LIBRARY_CODE = ("jax.", "equinox._", "flax.", "torch.", "neurop.profiling.")
_JITTED = type(jax.jit(abs))
# Part of the key of JAX's caches, which may hold traces that were made without scopes.
_SCOPED = jax.make_user_context(False)


class Scopes:
    """Its contexts put modules inside scopes, and count the `parameters` of those that JAX traces anew."""

    def __init__(self, cache_key: Hashable = True) -> None:
        self.cache_key, self.saw_torch = cache_key, False
        self.parameters: dict[str, int] = {}
        self.on_model: Callable[[Any], None] = lambda model: None  # Told of each outermost module.
        self.torch_models: dict[str, Any] = {}  # For their layers that PyTorch's own code calls.
        self._open: list[tuple[Any, FrameType]] = []
        self._linen_path: tuple[str, ...] = ()
        self._bases = tuple(
            module.Module for name in ("equinox", "flax.nnx", "torch.nn") if (module := sys.modules.get(name))
        )

    @contextmanager
    def of_jax(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(_SCOPED(self.cache_key))
            bases = [base for base in self._bases if not base.__module__.startswith("torch")]
            for kind in {kind for base in bases for kind in _subclasses(base)}:
                for name, method in [*vars(kind).items()] if _is_layer(kind) else []:
                    is_method = inspect.isfunction(method) or isinstance(method, _JITTED | eqx.Module)
                    if is_method and hasattr(method, "__get__") and not re.match("__(?!call__)", name):
                        stack.enter_context(self._wrapped(kind, name, jax.named_scope))
            if linen := sys.modules.get("flax.linen"):
                stack.enter_context(linen.override_named_call(False))
                stack.enter_context(linen.intercept_methods(self._linen_method))
            yield

    def of_torch(self) -> AbstractContextManager[None]:
        def scope(path: str) -> Any:
            self.saw_torch = True
            return sys.modules["torch"].profiler.record_function(path)

        nn = sys.modules.get("torch.nn")
        return self._wrapped(nn.Module, "__call__", scope) if nn else nullcontext()

    @contextmanager
    def _wrapped(self, kind: type, name: str, scope: Callable[[str], Any]) -> Iterator[None]:
        original = vars(kind)[name]

        @functools.wraps(original, updated=())
        def method(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
            bound = original.__get__(module, type(module))
            while type(module).__module__.startswith("equinox._"):  # Such as `filter_jit(layer)`.
                module = getattr(module, "__wrapped__", None)
            # Somebody may have kept the method past the end of the scopes.
            if vars(kind)[name] is not method or not isinstance(module, self._bases):
                return bound(*arguments, **keywords)
            path = self._path(module, sys._getframe(1))
            self._open.append((module, sys._getframe()))
            try:
                with scope(path) if path else nullcontext():
                    return bound(*arguments, **keywords)
            finally:
                self._open.pop()

        setattr(kind, name, method)
        try:
            yield
        finally:
            setattr(kind, name, original)

    def _path(self, module: Any, caller: FrameType) -> str:
        """From the enclosing module. JAX's transformations copy modules, so the callers' copies count too."""
        if not self._open:
            return self._outermost_path(module, [*_variables(caller, None), *self.torch_models.items()])
        enclosing, frame = self._open[-1]
        if module is enclosing:
            return ""
        alike = []
        for holder in _holders(enclosing, caller, frame):
            for path, inner in self._inside(holder):
                if inner is module:
                    return path[1:]
                alike += [(path[1:], inner)] if type(inner) is type(module) else []
        structure: Any = jax.tree.structure
        if type(module) is type(enclosing) and structure(module) == structure(enclosing):
            return ""
        paths = {path for path, inner in alike if _leaves(inner) == _leaves(module)} or dict(alike).keys()
        return next(iter(paths)) if len(paths) == 1 else type(module).__name__

    def _outermost_path(self, module: Any, variables: list[tuple[str, Any]]) -> str:
        """From the variable that holds it, or the model that it is a part of."""
        for name, value in variables:
            for path, inner in self._inside(value):
                if inner is module and isinstance(value, self._bases):
                    return self._root(name, value) + path
                if inner is module:
                    return self._root(name + path.replace("/", "."), module)
        names = (name for name, value in variables if value is module)
        return self._root(next(names, type(module).__name__), module)

    def _root(self, name: str, model: Any) -> str:
        self.on_model(model)
        if hasattr(model, "_modules"):
            self.torch_models[name] = model
        if ROOT + name not in self.parameters:
            counted: set[int] = set()  # Layers may share a weight.
            for path, module in [("", model), *self._inside(model)]:
                sizes = _own_weights(module, self._bases)
                self.parameters[ROOT + name + path] = sum(sizes[each] for each in sizes.keys() - counted)
                counted |= sizes.keys()
        return ROOT + name

    def _inside(self, holder: Any) -> Iterator[tuple[str, Any]]:
        """The modules in a module or container, nearest first, with paths such as `/blocks.0/bypass`."""
        queue, seen = [("", holder)], {id(holder)}
        for path, parent in queue:
            joint = "." if path and type(parent).__name__ in ("list", "tuple", "List", "ModuleList") else "/"
            for name, child in _members(parent, self._bases):
                if isinstance(child, (*self._bases, list, tuple, dict)) and id(child) not in seen:
                    seen.add(id(child))
                    queue.append((f"{path}{joint}{name}", child))
                    if isinstance(child, self._bases):
                        yield queue[-1]

    def _linen_method(self, method: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        """Linen's modules know their paths."""
        module = context.module
        if module.scope is None or context.method_name == "setup":
            return method(*arguments, **keywords)
        path = (ROOT + "linen", *module.path)
        outer = self._linen_path
        weights = module.variables.get("params", {}).values()
        own = jax.tree.leaves([each for each in weights if not isinstance(each, Mapping)])
        self.parameters["/".join(path)] = sum(each.size for each in own)
        self._linen_path = path
        try:
            further = path[len(outer) :] if path[: len(outer)] == outer else path[-1:]
            with jax.named_scope("/".join(further)) if further else nullcontext():
                return method(*arguments, **keywords)
        finally:
            self._linen_path = outer


def _leaves(module: Any) -> list[int]:
    return [*map(id, jax.tree.leaves(module))]


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [each for child in children for each in (child, *_subclasses(child))]


def _is_layer(kind: type) -> bool:
    """Or one of Equinox's transformations, which may hold a layer."""
    if kind.__module__.startswith(("equinox._", "equinox.internal", "flax.nnx.transforms")):
        return "__wrapped__" in vars(kind)
    return any("__call__" in vars(base) for base in kind.__mro__)


def _members(value: Any, bases: tuple[type, ...]) -> list[tuple[Any, Any]]:
    if isinstance(value, bases):
        return [*vars(value).get("_modules", vars(value)).items()]
    if isinstance(value, dict):
        return [*value.items()]
    return [*enumerate(value)] if isinstance(value, list | tuple) else []


def _own_weights(module: Any, bases: tuple[type, ...]) -> dict[int, int]:
    """Their sizes, by their identities."""
    if (nn := sys.modules.get("torch.nn")) and isinstance(module, nn.Module):
        return {id(x): x.numel() for x in module.parameters(recurse=False) if not nn.parameter.is_lazy(x)}
    nnx = sys.modules.get("flax.nnx")
    variable = nnx.Variable if nnx else ()
    leaves = jax.tree.leaves([*vars(module).values()], lambda node: isinstance(node, (*bases, variable)))
    weights = [leaf for leaf in leaves if eqx.is_inexact_array(leaf) or (nnx and isinstance(leaf, nnx.Param))]
    return {id(leaf): leaf.size for leaf in jax.tree.leaves(weights)}


def _holders(enclosing: Any, caller: FrameType, last: FrameType) -> Iterator[Any]:
    yield enclosing
    yield from (value for _, value in _variables(caller, last) if type(value) is type(enclosing))


def _variables(frame: FrameType | None, last: FrameType | None) -> Iterator[tuple[str, Any]]:
    """What the user's functions on the stack can name, back to `last` or to our own call of them."""
    while frame and frame is not last:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("neurop.profiling.") and module != __name__:
            return
        if not module.startswith(_LIBRARY_CODE):
            yield from [*frame.f_locals.items()]
            yield from ((name, frame.f_globals.get(name)) for name in frame.f_code.co_names)
        frame = frame.f_back

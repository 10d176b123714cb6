"""Compiling users' code: with options that avoid a known miscompilation, and never from a stale trace.

JAX remembers a program by the function that it was traced from, although that function may read values
that have changed since. Here a program is remembered by what it computes.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from types import CellType, FunctionType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

# On a CPU, JAX 0.10.2 gives wrong sums where it hands a reduction to YNNPACK (jax-ml/jax issue 39103), and
# 0.12.2 does not. This leaves that library only single products and convolutions.
_KEPT_FUSIONS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
SAFE_OPTIONS: dict[str, Any] = (
    {"xla_cpu_experimental_ynn_fusion_type": _KEPT_FUSIONS} if jax.__version_info__ < (0, 12, 2) else {}
)

_VALUES = (np.ndarray, np.generic, np.dtype, jax.Array, jax.ShapeDtypeStruct, int, float, str, type(None))
_LIBRARIES = ("neurop.", "optax.")
_ACTIVATION_MODULES = ("jax.nn", "jax._src.nn", "jax.numpy")


def parts(thing: Any) -> Iterable[Any] | None:
    """All that a value, a container, or an object or function of ours or optax's holds. None for a user's."""
    if isinstance(thing, _VALUES):
        return ()
    if type(thing) in (tuple, list, dict):
        return thing.items() if isinstance(thing, dict) else thing
    if isinstance(thing, FunctionType) and thing.__globals__.get("__name__", "").startswith(_LIBRARIES):
        cells = (cell.cell_contents for cell in thing.__closure__ or () if cell != CellType())
        return *cells, thing.__defaults__, thing.__kwdefaults__
    if type(thing).__module__.startswith(_LIBRARIES):
        return thing if isinstance(thing, tuple) else vars(thing).values()
    return () if str(getattr(thing, "__module__", "")).startswith(_ACTIVATION_MODULES) else None


def is_ours(thing: Any) -> bool:
    """Whether a model or loss runs only this library's code, which is tested against float64."""
    inside = parts(thing)
    return inside is not None and all(map(is_ours, inside))


def compiler_options(*things: Any) -> dict[str, Any]:
    """For `jax.jit` or `.compile()` of a program made of these functions, models and arguments."""
    return {} if is_ours(things) else SAFE_OPTIONS


def native(array: Any) -> Any:
    """In this machine's byte order. A compiled program would read any other as garbage."""
    if isinstance(array, np.ndarray) and not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return array


def any_byte_order(method: Callable) -> Any:
    """For a compiled `__call__(self, field, ...)`."""
    return functools.wraps(method)(
        lambda self, field, *more, **named: method(self, native(field), *more, **named)
    )


def wrapper_jit(method: Callable[[Any, Any], Any]) -> Any:
    """`eqx.filter_jit` for a method of a model that may hold a user's."""
    jit: Any = eqx.filter_jit  # Its annotations lack the options that it passes on.
    ours, theirs = jit(method), jit(method, compiler_options=SAFE_OPTIONS)

    @functools.wraps(method)
    def call(self: Any, field: Any) -> Any:
        chosen = ours if is_ours(self) else method if _inside_a_program() else theirs
        return chosen(self, native(field))

    return call


class Fingerprint(NamedTuple):
    """Equal for programs that compute the same. `digest` is the same in every process."""

    digest: str
    callbacks: tuple[Any, ...]
    primitives: frozenset[str]


def fingerprint(program: ClosedJaxpr) -> Fingerprint:
    digest, callbacks, primitives = hashlib.sha256(), [], set()

    def add(value: Any) -> None:
        if isinstance(value, ClosedJaxpr):
            add(list(value.consts))
            add_equations(value.jaxpr)
        elif isinstance(value, Jaxpr):
            add_equations(value)
        elif isinstance(value, tuple | list):
            digest.update(b"(")
            for item in value:
                add(item)
            digest.update(b")")
        elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            add(jax.random.key_data(value))
        elif hasattr(type(value), "__array__"):  # JAX has array types of its own for constants.
            digest.update(np.asarray(value).tobytes())
        elif isinstance(value, np.dtype | type) or not callable(value):
            digest.update(re.sub(r" at 0x\w+", "", repr(value)).encode() + b";")

    def add_equations(jaxpr: Jaxpr) -> None:
        numbers: dict[Any, int] = {}

        def add_variables(variables: Iterable[Any]) -> None:
            for each in variables:
                if isinstance(each, Literal):
                    add(np.asarray(each.val))
                number = -1 if isinstance(each, Literal) else numbers.setdefault(each, len(numbers))
                digest.update(f"{number}{_type_name(each.aval)}".encode())

        add_variables([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            digest.update(equation.primitive.name.encode())
            primitives.add(equation.primitive.name)
            for name, value in sorted(equation.params.items()):
                if name == "callback":
                    callbacks.append(value)
                elif name not in _LABELS:
                    add(value)
            add_variables([*equation.invars, *equation.outvars])
        add_variables(jaxpr.outvars)

    add(program)
    return Fingerprint(digest.hexdigest()[:16], tuple(callbacks), frozenset(primitives))


# Parameters of an equation that do not change its values.
_LABELS = ("name", "in_shardings", "out_shardings", "in_layouts", "out_layouts", "ctx_mesh", "jvp_jaxpr_fun")
_type_name = functools.lru_cache(maxsize=1024)(str)


# JAX may trace a remembered program again at any time, and must then find its present caller's function.
_called: ContextVar[Callable] = ContextVar("called")


@functools.lru_cache(maxsize=96)
def _slot(key: Hashable) -> list[Any]:
    return []


def remembered_jit(function: Callable, key: Hashable, **options: Any) -> Callable:
    """`jax.jit(function, **options)`, shared by all functions with this key, which says what they compute."""
    slot = _slot(key)
    if not slot:
        slot.append(jax.jit(lambda *arguments: _called.get()(*arguments), **options))

    def call(*arguments: Any) -> Any:
        token = _called.set(function)
        try:
            return slot[0](*arguments)
        finally:
            _called.reset(token)

    return call


def traced(function: Callable, arguments: tuple[Any, ...], made_of: Any) -> tuple[Fingerprint, Any]:
    """The fingerprint of `function(*arguments)`, and the shapes of its result.

    `made_of` is all that it depends on. If that is ours, its values tell whether it has been traced before.
    """
    slot = _slot(_contents((function.__code__.co_qualname, arguments, made_of))) if is_ours(made_of) else []
    if not slot:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        slot.append((fingerprint(program), shapes))
    return slot[0]


def _contents(thing: Any) -> Any:
    """A key that is equal for things of ours with equal values."""
    if eqx.is_array(thing):
        return thing.shape, thing.dtype, np.asarray(thing).tobytes()
    if inside := tuple(parts(thing) or ()):
        return thing.__code__ if isinstance(thing, FunctionType) else type(thing), *map(_contents, inside)
    return type(thing), repr(thing) if isinstance(thing, list | dict | float) else thing


def prepared(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """One of our functions that gives an array, compiled for arguments like these.

    They may hold a user's model, which is traced now.
    """
    if is_ours(arguments):
        return eqx.filter_jit(function)
    if _inside_a_program():
        return function
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    closed = jax.make_jaxpr(lambda arrays: function(*eqx.combine(arrays, rest)))(arrays)
    if any(isinstance(each, jax.core.Tracer) for each in (*closed.consts, *jax.tree.leaves(arrays))):
        return function  # Under `grad` or `vmap`.
    program = remembered_jit(jaxpr_as_fun(closed), fingerprint(closed), compiler_options=SAFE_OPTIONS)
    return lambda *arguments: program(*filter(eqx.is_array, jax.tree.leaves(arguments)))[0]


def _inside_a_program() -> bool:
    """Only the outermost `jit` takes options."""
    return isinstance(jnp.negative(1), jax.core.Tracer)

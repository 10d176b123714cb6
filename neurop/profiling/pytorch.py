"""A PyTorch call's layers, from PyTorch's profiler. Imported only once PyTorch is."""

import functools
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from neurop.errors import InputError
from neurop.profiling.scopes import ROOT, Scopes
from neurop.profiling.spans import CALL, Span, Usage, mean_call, repeat
from neurop.profiling.timer import Call

_WORK = "neurop work"


def measure(call: Call, seconds: float, count: bool) -> Usage:
    """Call it inside `Scopes.of_torch`. Counting slows every operation, so it has calls of its own."""
    if torch.cuda.is_initialized() and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1":
        raise InputError("on a GPU, PyTorch's layers can be timed only with CUDA_LAUNCH_BLOCKING=1")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it prints a line at each start and stop.
    usage = _traced(call, seconds, _event_seconds())
    if count:
        with _Counting():
            for layer, costs in _traced(call, 0).items():
                usage[layer][1:] = costs[1:]
    return usage


@contextmanager
def state_kept(scopes: Scopes, given: list[Any]) -> Iterator[None]:
    """Put back the random state, and the buffers of the models that are given or that the scopes meet."""
    kept: dict[Any, list[tuple[Any, str, Any, Any]]] = {}

    def keep(model: Any) -> None:
        if isinstance(model, torch.nn.Module) and model not in kept:
            kept[model] = [
                (module, name, buffer, buffer.clone())
                for module in model.modules()
                for name, buffer in module.named_buffers(recurse=False)
                if not torch.nn.parameter.is_lazy(buffer)
            ]

    scopes.on_model = keep
    for model in given:
        keep(model)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for buffers in reversed(kept.values()):  # Models may overlap, and the oldest values are right.
            for module, name, buffer, values in buffers:
                buffer.data = values
                setattr(module, name, buffer)


def on_copies(call: Call) -> Call:
    """A model may work in place on its inputs. A tensor that is given twice stays one."""

    def arguments() -> Any:
        copy, originals = functools.cache(torch.clone), call.arguments()
        return jax.tree.map(lambda x: copy(x) if torch.is_tensor(x) and not x.requires_grad else x, originals)

    return Call(call.function, arguments)


def backward_of(forward: Call) -> Call | None:
    """The gradients of all that requires one, which leaves the weights' `.grad` alone."""

    def arguments() -> tuple[Any, ...]:
        outputs = [each for each in _tensors(forward.timed()[1]) if each.grad_fn]
        nodes = [each.grad_fn for each in outputs]
        seen = {None, *nodes}
        for node in nodes:
            earlier = {each for each, _ in node.next_functions} - seen
            seen |= earlier
            nodes += earlier
        weights = [node.variable for node in nodes if hasattr(node, "variable")]
        return outputs, weights, [*map(torch.ones_like, outputs)]

    return Call(torch.autograd.grad, arguments) if arguments()[0] else None


@functools.cache
def _event_seconds() -> float:
    """What the profiler adds for each operation that it records, measured on operations that do no work."""
    views = Call(torch.zeros(500, 1).unbind)
    untraced = [views.timed()[0] for _ in range(20)]
    with torch.autograd.profiler.profile(use_kineto=True) as profiler:
        traced = [views.timed()[0] for _ in untraced]
    return max(0, min(traced) - min(untraced)) * len(traced) / len(profiler.kineto_results.events())


def _traced(call: Call, seconds: float, event_seconds: float = 0) -> Usage:
    with torch.autograd.profiler.profile(use_kineto=True) as profiler:
        repeat(call, seconds, torch.profiler.record_function)
    calls: list[tuple[float, float]] = []
    spans: list[Span] = []
    recorded: Counter[tuple[str, str]] = Counter()
    paths: dict[int, str] = {}  # A backward operation has the sequence number of its forward one.
    enclosing = [Span(0, math.inf, ("", "forward"), 0)]
    for event in sorted(profiler.kineto_results.events(), key=lambda each: (each.start_ns(), -each.end_ns())):
        name, start, end = event.name(), event.start_ns(), event.end_ns()
        while enclosing[-1].end <= start:
            enclosing.pop()
        path, direction = layer = enclosing[-1].layer
        recorded[layer] += bool(calls) and start < calls[-1][1]
        if name == CALL:
            calls.append((start, end))
        elif name.startswith(_WORK):
            spans.append(Span(start, start, layer, 0, *map(float, name.split()[-2:])))
        elif name.startswith("autograd::engine::evaluate_function"):
            # A node without a number adds a gradient to its weight, right after the node that made it.
            source = paths.get(event.sequence_nr(), spans[-1].layer[0] if spans else "")
            enclosing.append(Span(start, end, (source, "backward"), len(enclosing)))
            spans.append(enclosing[-1])
        elif event.is_user_annotation():
            if direction == "backward" and name.startswith(ROOT):  # A checkpoint calls its layer again.
                path = ""
            enclosing.append(Span(start, end, (f"{path}/{name}".lstrip("/"), direction), len(enclosing)))
            spans.append(enclosing[-1])
        elif direction == "forward" and event.sequence_nr() >= 0:
            paths[event.sequence_nr()] = path
    usage = mean_call(calls, spans)
    for layer, costs in usage.items():
        costs[0] = max(0, costs[0] - event_seconds * recorded[layer] / len(calls))
    return usage


class _Counting(TorchDispatchMode):
    """Leaves each operation's FLOPs and bytes in the trace, counted as for JAX."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs := kwargs or {}))
        if (tensors := _tensors((result, args))) and not operation.is_view:
            largest, is_complex = max(tensors, key=torch.numel), tensors[0].is_complex()
            name = operation.name()
            if formula := flop_registry.get(operation.overloadpacket):
                flops = formula(*args, **kwargs, out_val=result) * (4 if is_complex else 1)
            elif "attention_for_cpu" in name:  # Two products, and five in the backward pass.
                is_backward = "backward" in name
                query, key = args[is_backward : is_backward + 2]
                flops = 2 * query.numel() * key.shape[-2] * (5 if is_backward else 2)
            elif "_fft_" in name:
                points = math.prod(largest.shape[axis] for axis in args[1])
                flops = (5 if "c2c" in name else 2.5) * largest.numel() * math.log2(points)
            else:
                flops = largest.numel() * (1 + is_complex) * (torch.Tag.pointwise in operation.tags)
            moved_bytes = sum(each.numel() * each.element_size() for each in tensors)
            with torch.profiler.record_function(f"{_WORK} {flops} {moved_bytes}"):
                pass
        return result


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in torch.utils._pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]

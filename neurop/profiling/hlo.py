"""The operations of a compiled program, read from XLA's text: the layer of each, and what it costs."""

import ast
import math
import re
from dataclasses import dataclass, field

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_CALLEES = re.compile(r"(?:calls|body|condition|to_apply|\w+_computations?)=(\{.*?\}|%[^\s,]+)")
_SOURCE = re.compile(r'op_name=("(?:[^"\\]|\\.)*")')
_NAMES = re.compile(r"%([^\s,}]+)")
# What JAX and Equinox add to the user's scopes. The one with an arrow is an einsum's formula.
_NO_LAYER = re.compile(
    r"(?<![^/])(while(/body\w*|/cond)?|cond/branch_\d+_fun|checkpoint|remat2?|rematted_computation|shard_map"
    r"|(closed|core|custom_jvp|custom_vjp)_call|call_exported|eqx\.[^/]*|[^/]*(->[^/]*|\.__call__))/"
)
_ARITHMETIC = re.compile(
    "add|subtract|multiply|divide|remainder|negate|abs|maximum|minimum|power|r?sqrt|cbrt"
    "|exponential.*|log.*|sine|cosine|tanh?|atan2|erf"
)


@dataclass
class Operation:
    name: str
    code: str
    shapes: list[tuple[str, list[int]]]
    operands: list["Operation"]
    attributes: str
    inner: list["Operation"]
    users: list["Operation"] = field(default_factory=list)
    layer: tuple[str, str] | None = None  # Its path and direction.

    @property
    def is_traced_inside(self) -> bool:
        """A loop or a branch, unless it is so small that XLA made one kernel of it."""
        return self.code in ("while", "conditional", "call") and "small_call" not in self.attributes

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def numbers(self, pattern: str) -> list[int]:
        found = re.search(pattern, self.attributes)
        return [*map(int, re.findall(r"\d+", found[1]))] if found else []

    def flops(self) -> float:
        """A complex product is four real ones, and an FFT of n complex points takes 5 n log2 n."""
        is_complex = bool(self.shapes) and self.shapes[0][0].startswith("c")
        product = 8 if is_complex else 2
        if self.code == "dot":
            left = self.operands[0].shapes[0][1]
            summed = self.numbers(r"lhs_contracting_dims=\{(.*?)\}")
            return product * self.size * math.prod(left[axis] for axis in summed)
        if self.code == "convolution":
            kernel = self.operands[1]
            outputs = kernel.shapes[0][1][self.attributes.split("dim_labels=")[1].split("_")[1].index("o")]
            holes = math.prod(self.numbers(r"lhs_dilate=([\dx]+)"))
            return product * self.size * kernel.size / outputs / holes
        if self.code == "fft":
            rate = 2.5 if "RFFT" in self.attributes else 5
            points = math.prod(self.numbers(r"fft_length=\{(.*?)\}"))
            return rate * max(self.size, self.operands[0].size) * math.log2(points)
        if self.code in ("reduce", "reduce-window"):
            return self.operands[0].size
        if _ARITHMETIC.fullmatch(self.code):
            return self.size * (1 + is_complex) * self.shapes[0][0].startswith(("f", "bf", "c"))
        trips = math.prod(self.numbers(r'"known_trip_count":\{"n":"(\d+)"'))
        return trips * sum(each.flops() for each in self.inner)

    def moved_bytes(self) -> int:
        """Its operands and results. Of the array that it slices, it touches only a part."""
        shapes = [shape for each in (self, *self.operands) for shape in each.shapes]
        sizes = [math.prod(shape) * int((re.findall(r"\d+", kind) or [8])[0]) // 8 for kind, shape in shapes]
        return sum(size for size in sizes if "slice" not in self.name or size < max(sizes))


def operations(text: str) -> dict[str, Operation]:
    """By name. Those that XLA added, such as copies, take the layer of a user or else of an operand."""
    found: dict[str, Operation] = {}
    computations: dict[str, list[Operation]] = {}
    for line in text.splitlines():
        if heading := re.match(r"(?:ENTRY )?%(\S+) .*\{$", line):
            computation = computations[heading[1]] = []
        elif match := _INSTRUCTION.match(line):
            name, result, code, operands, attributes = match.groups("")
            callees = _NAMES.findall(" ".join(_CALLEES.findall(attributes)))
            found[name] = new = Operation(
                name,
                code,
                [
                    (kind, [*map(int, re.findall(r"\d+", axes))])
                    for kind, axes in re.findall(r"(\w+)\[(.*?)\]", result)
                ],
                [found[each] for each in _NAMES.findall(operands) if each in found],
                attributes,
                [each for callee in callees for each in computations.get(callee, [])],
            )
            if code != "parameter" and (source := _SOURCE.search(attributes)) and "/" in source[1]:
                new.layer = layer_of(ast.literal_eval("b" + source[1]).decode())  # It has C's escapes.
            if code == "fusion" or "small_call" in attributes:
                new.layer = _busiest(new)
            for operand in new.operands:
                operand.users.append(new)
            computation.append(new)
    for each in reversed(found.values()):
        each.layer = each.layer or next((user.layer for user in each.users if user.layer), None)
    for each in found.values():
        each.layer = each.layer or next((operand.layer for operand in each.operands if operand.layer), None)
    for each in reversed(found.values()):
        for inner in each.inner:
            inner.layer = inner.layer or each.layer
    return found


def _busiest(kernel: Operation) -> tuple[str, str] | None:
    """One kernel can fuse the work of several layers. It goes to the one with the most FLOPs in it."""
    flops: dict[tuple[str, str], float] = {}
    for each in (kernel, *kernel.inner):
        if each.layer:
            flops[each.layer] = flops.get(each.layer, 0) + (0 if each is kernel else each.flops())
    return max(flops, key=flops.__getitem__, default=None)


def layer_of(source: str) -> tuple[str, str]:
    """`jit(f)/transpose(jvp(a))/b/while/body/mul` is the backward pass of `a/b`."""

    def unwrap(call: re.Match[str]) -> str:
        if call[1] in ("jit", "pjit"):
            return ""
        return call[2] if call[1] in ("jvp", "transpose", "vmap") else f"{call[1]}[{call[2]}]"

    path = source = source.partition(";")[0]
    while path != (path := re.sub(r"(\w*)\(([^()]*)\)", unwrap, path)):
        pass
    path = re.sub("/+", "/", path)
    if is_backward := "transpose(" in source:  # JAX repeats the scopes around a checkpoint or a branch.
        path = re.sub(r"(?<![^/])((?:[^/]+/)+)(cond/)?\1(?=checkpoint|remat2|$)", r"\1", path)
    return _NO_LAYER.sub("", path[: path.rfind("/") + 1]).strip("/"), "backward" if is_backward else "forward"

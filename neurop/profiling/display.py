"""A profile as a table, and a sweep of profiles as a plot."""

from collections.abc import Mapping
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from neurop.errors import InputError
from neurop.files import PathLike, atomic_write
from neurop.profiling.layers import Cost, LayerCost, Profile

DIRECTIONS = ("forward", "backward")
HEADINGS = ("time\nms", "compile\ns", "\nMFLOP", "temp.\nMiB", "matrix\nshare", "memory\nshare")


def table(profile: Profile) -> Table:
    """Print it with `rich.print`. It fits 80 columns."""
    limits = profile.ceilings
    caption = (
        f"shares of this device's ({limits.device}) measured {limits.flops_per_second / 1e9:.0f} GFLOP/s "
        f"and {limits.bytes_per_second / 1e9:.0f} GB/s"
    )
    layers = [*profile.layers.values(), profile.whole]
    if any(cost.has_loop for each in layers if each for cost in (each.forward, each.backward) if cost):
        caption += "\n> at least: XLA counts the FLOPs of a loop's body once"
    result = Table(caption=Text(caption), box=box.SIMPLE, collapse_padding=True, pad_edge=False)
    result.add_column("layer", overflow="fold")
    result.add_column("pass", no_wrap=True)
    for heading in HEADINGS:
        result.add_column(heading, justify="right", no_wrap=True)
    for name, layer in profile.layers.items():
        _add_rows(result, name, layer)
    if profile.whole:
        result.add_section()
        for label, direction in zip(("sum of layers", ""), DIRECTIONS, strict=True):
            costs = [cost for layer in profile.layers.values() if (cost := getattr(layer, direction))]
            if costs:
                result.add_row(label, direction, *_totals(costs))
        _add_rows(result, "whole", profile.whole)
    return result


def _totals(costs: list[Cost]) -> list[str]:
    megaflops = sum(cost.flops for cost in costs) / 1e6
    return [
        f"{sum(cost.seconds for cost in costs) * 1e3:.3f}",
        f"{sum(cost.compile_seconds for cost in costs):.2f}",
        ">" * any(cost.has_loop for cost in costs) + f"{megaflops:.{3 if megaflops < 1 else 1}f}",
    ]


def _add_rows(result: Table, name: str, layer: LayerCost) -> None:
    for label, direction in zip((name, ""), DIRECTIONS, strict=True):
        if cost := getattr(layer, direction):
            totals = _totals([cost])
            shares = ">" * cost.has_loop + f"{cost.matrix_share:.0%}", f"{cost.memory_share:.0%}"
            result.add_row(Text(label), direction, *totals, f"{cost.temporary_bytes / 2**20:.1f}", *shares)


def plot_sweep(profiles: Mapping[int, Profile], label: str, path: PathLike) -> None:
    """Plot each layer's time against the swept value, called `label`, on logarithmic axes."""
    from matplotlib.figure import Figure  # Slow to import, and the timing gate has no use for it.

    if not profiles or min(profiles) <= 0:
        raise InputError(f"a sweep needs at least one value, and positive ones, got {list(profiles)}")
    values = sorted(profiles)
    names = dict.fromkeys(name for each in profiles.values() for name in each.layers)
    curves = [
        (name, f"C{index}", {value: profiles[value].layers.get(name) for value in values})
        for index, name in enumerate(names)
    ]
    curves.append(("whole", "black", {value: profiles[value].whole for value in values}))
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, direction in zip(figure.subplots(1, 2, sharey=True), DIRECTIONS, strict=True):
        for name, colour, layers in curves:
            costs = {
                value: cost for value, layer in layers.items() if (cost := getattr(layer, direction, None))
            }
            if costs:
                milliseconds = [cost.seconds * 1e3 for cost in costs.values()]
                axes.loglog(list(costs), milliseconds, "o-", label=name, color=colour)
        axes.set_title(direction)
        axes.set_xlabel(label, parse_math=False)
        axes.set_xticks(values, map(str, values))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
        axes.set_visible(bool(axes.lines))
    forward = figure.axes[0]
    forward.set_ylabel("time, ms")
    legend = figure.legend(forward.lines, [""] * len(forward.lines), loc="outside right upper")
    for text, line in zip(legend.get_texts(), forward.lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix.lstrip(".") or "png", dpi=120)

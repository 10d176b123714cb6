"""A profile as a table or a page, two as a comparison, and a sweep as a plot."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from neurop.errors import InputError
from neurop.files import PathLike, atomic_write, write_text
from neurop.profiling.costs import DIRECTIONS, Cost, LayerCost, Profile

HEADINGS = ("time\nms", "compile\ns", "\nMFLOP", "temp.\nMiB", "matrix\nshare", "memory\nshare")
TREE_HEADINGS = ("forward\nms", "backward\nms", "\nshare", "para-\nmeters", "\nMFLOP", "of\nceiling")


def table(profile: Profile) -> Table:
    """Print it with `rich.print`. It fits 80 columns."""
    if profile.traced_ratio is not None:
        result = _new_table(_caption(profile), TREE_HEADINGS)
        for node in profile.tree().walk():
            result.add_row(_indented(node.path), *_cells(node.total, profile))
        result.add_section()
        result.add_row("whole", *_cells(profile.tree().total, profile))
        return result
    caption = _caption(profile)
    layers = [*profile.layers.values(), profile.whole]
    if any(cost.has_loop for each in layers if each for cost in (each.forward, each.backward) if cost):
        caption += "\n> at least: XLA counts the FLOPs of a loop's body once"
    result = _new_table(caption, ("pass", *HEADINGS))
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


def compare(old: Profile, new: Profile) -> Table:
    """Each row's time in both, with all that is inside it."""
    sides = [{node.path: node.total for node in each.tree().walk()} for each in (old, new)]
    paths = [node.path for node in dataclasses.replace(new, layers=new.layers | old.layers).tree().walk()]
    headings = [f"{way}\n{side} ms" for way in DIRECTIONS for side in ("old", "new")]
    result = _new_table("the change is over the passes that both have", [*headings, "change\nms", "\nratio"])
    rows: list[tuple[Text, list[Any]]] = [
        (_indented(path), [side.get(path) for side in sides]) for path in paths
    ]
    wholes = [each.whole or each.tree().total for each in (old, new)]
    shared = min(len(whole.passes) for whole in wholes)
    for label, pair in [*rows, (Text("whole", "bold"), wholes)]:
        costs = [getattr(layer, way, None) for way in DIRECTIONS for layer in pair]
        before, after = (sum(cost.seconds for cost in each.passes[:shared]) if each else 0 for each in pair)
        ratio = f"{after / before:.2f}" if before and after else "gone" if before else "new" if after else ""
        result.add_row(label, *map(_milliseconds, costs), f"{(after - before) * 1e3:+.3f}", ratio)
    return result


def write_page(profiles: Mapping[str, Profile], path: PathLike) -> None:
    """One HTML file with an icicle chart and a table for each `title: profile`."""
    import jinja2

    source = (Path(__file__).parent / "page.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    write_text(path, page.render(profiles=profiles, headings=TREE_HEADINGS, cells=_cells, caption=_caption))


def _new_table(caption: str, headings: Sequence[str]) -> Table:
    result = Table(caption=Text(caption), box=box.SIMPLE, collapse_padding=True, pad_edge=False)
    result.add_column("layer", overflow="fold")
    for heading in headings:
        result.add_column(heading, justify="left" if heading == "pass" else "right", no_wrap=True)
    return result


def _caption(profile: Profile) -> str:
    limits = profile.ceilings
    rates = f"{limits.flops_per_second / 1e9:.0f} GFLOP/s and {limits.bytes_per_second / 1e9:.0f} GB/s"
    caption = f"this device's ({limits.device}) measured ceilings are {rates}"
    if profile.traced_ratio is None or profile.whole is None:
        return caption
    if compiling := sum(cost.compile_seconds for cost in profile.whole.passes):
        memory = max(cost.temporary_bytes for cost in profile.whole.passes) / 2**20
        caption += f"\n{compiling:.1f} s of compiling, {memory:.1f} MiB of temporary memory"
    return f"{caption}\nbefore scaling, the rows summed to {profile.traced_ratio:.2f}x the whole"


def _indented(path: str) -> Text:
    return Text("  " * path.count("/") + path.rpartition("/")[2])


def _milliseconds(cost: Cost | None) -> str:
    return f"{cost.seconds * 1e3:.3f}" if cost else ""


def _cells(layer: LayerCost, profile: Profile) -> list[str]:
    both = profile.sum_of(layer.passes)
    return [
        *map(_milliseconds, (layer.forward, layer.backward)),
        f"{layer.share:.1%}",
        f"{layer.parameters or ''}",
        f"{both.flops / 1e6:.1f}",
        f"{max(both.matrix_share, both.memory_share):.0%}",
    ]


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
                value: cost
                for value, layer in layers.items()
                if (cost := getattr(layer, direction, None)) and cost.seconds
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

"""Time neurop in turn with its peers: python -m benchmarks.peers [PART]... [--out DIR]"""

import argparse
import ast
import importlib.metadata
import itertools
import os
import statistics
import time
from pathlib import Path

# JAX would take most of a GPU's memory, and leave none to PyTorch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Full float32 for the JAX peers on a GPU too, as PyTorch and neurop have.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")

import jax
import numpy as np

from benchmarks.peers import commands, memory, operators, solvers
from neurop import profiling
from neurop.files import write_json, write_text
from neurop.report.figures import panels

PACKAGES = ("jax", "torch", "neuraloperator", "pdequinox", "scipy", "pyamg")
AGREEMENT = 2e-5
TURN_SECONDS = 0.05
# The target for the geometric mean, by the target for each shape.
MEAN_TARGETS = {2: 3, 3: 6}


def as_arrays(result):
    """The output and, if there is one, the input's gradient. Each peer lays its weights out differently."""
    parts = result[:2] if isinstance(result, tuple) else [result]
    return [np.asarray(part.detach().cpu() if hasattr(part, "detach") else part) for part in parts]


def wait_until_idle():
    """BLAS and OpenMP threads spin for up to 0.1 s after a call, on a core that the next contender needs."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            break
    return ()


def seconds_per_call(contenders, rounds):
    """A turn starts on an idle process, and repeats a quick call so that waking threads does not count."""

    def turn(function):
        call, calls = profiling.Call(function), []

        def repeat():
            deadline = time.perf_counter() + TURN_SECONDS
            calls.append(0)
            while time.perf_counter() < deadline:
                call.wait_for()
                calls[-1] += 1

        return profiling.Call(repeat, wait_until_idle), calls

    turns = {name: turn(function) for name, function in contenders.items()}
    times = profiling.time_in_turn(
        {name: call for name, (call, _) in turns.items()}, seconds=2, rounds=rounds
    )
    # A round is two turns, and the first turn of all only warms up.
    return {
        name: np.median(times[name] / np.reshape(calls[1:], (-1, 2)).mean(axis=1))
        for name, (_, calls) in turns.items()
    }


def timed(comparison, rounds):
    checked = [name for name in comparison.contenders if name not in ("neurop", *comparison.different)]
    for name in checked:
        for ours, theirs in zip(
            *(as_arrays(comparison.contenders[each]()) for each in ("neurop", name)), strict=True
        ):
            difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
            assert difference < AGREEMENT, (
                f"{comparison.work}, {comparison.shape}: {name} differs by {difference:.1e}"
            )
    seconds = {
        name: each / comparison.repeats.get(name, 1)
        for name, each in seconds_per_call(comparison.contenders, rounds).items()
    }
    ceilings = profiling.ceilings()
    least = max(
        (comparison.flops or 0) / ceilings.flops_per_second,
        (comparison.moved_bytes or 0) / ceilings.bytes_per_second,
    )
    costs = {name: 1e3 * value for name, value in seconds.items()}
    return dict(zip(("work", "shape", "target"), comparison, strict=False)) | {
        "unit": "ms",
        "costs": costs,
        "share": least / seconds["neurop"],
    }


def ratio(value, target):
    return f"{value:.2f}x (missed)" if value < target else f"{value:.1f}x"


def line(row):
    peers = {name: cost for name, cost in row["costs"].items() if not name.startswith("neurop")}
    best = min(peers, key=peers.get)
    row["ratio"] = peers[best] / row["costs"]["neurop"]
    ours, theirs = (
        f"{cost:,.{2 if cost < 10 else 0}f} {row['unit']}" for cost in (row["costs"]["neurop"], peers[best])
    )
    for name, cost in row["costs"].items():
        if name.startswith("neurop, "):
            ours += f" ({name.removeprefix('neurop, ')}: {peers[best] / cost:.1f}x)"
    share = f"{row['share']:.0%}" if row.get("share") else ""
    cells = row["work"], row["shape"], ours, f"{theirs}, {best}", ratio(row["ratio"], row["target"]), share
    return f"| {' | '.join(cells)} |"


def plot(path, groups):
    with panels(path, size=(9, 0.4 * len(groups) + 1.2)) as [[axes]]:
        axes.figure.axes[0].set_position((0.3, 0.12, 0.67, 0.8))
        for height, rows in enumerate(groups.values()):
            axes.semilogx([row["ratio"] for row in rows], [height] * len(rows), "o", color="C0", alpha=0.7)
            axes.plot(rows[0]["target"], height, "|", color="C3", markersize=16)
        axes.set_yticks(range(len(groups)), groups)
        axes.set_xticks(ticks := [1, 2, 3, 5, 10, 20], [f"{tick}x" for tick in ticks])
        axes.minorticks_off()
        axes.invert_yaxis()
        axes.set(title="Against the best peer: a dot for each shape, a bar for the target")


def main():
    parts = {
        "layers": lambda: (timed(each, 3) for each in operators.layers(options.shape)),
        "models": lambda: (timed(each, 2) for each in operators.models(options.shape)),
        "solvers": lambda: (timed(each, 2) for each in solvers.comparisons()),
        "memory": memory.rows,
        "commands": lambda: (timed(each, 1) for each in commands.comparisons(operators.torch_device())),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument(
        "--shape", type=ast.literal_eval, action="append", help="another shape, as '8, 32, (96, 96), 12'"
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), help="fail if JAX does not run there")
    parser.add_argument("--out", type=Path, default=Path("runs/peers"))
    options = parser.parse_args()
    if options.device not in (None, jax.default_backend()) or set(options.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}, and JAX runs on the {jax.default_backend()}")

    rows, lines = [], []

    def say(text):
        print(text, flush=True)
        lines.append(text)

    limits = profiling.ceilings()
    say(", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES))
    say(
        f"{limits.device}: {limits.flops_per_second / 1e9:.0f} GFLOP/s, "
        f"{limits.bytes_per_second / 1e9:.0f} GB/s\n"
    )
    say("| work | shape | neurop | best peer | ratio | share of the limit |\n" + "| --- " * 6 + "|")
    for row in itertools.chain.from_iterable(parts[name]() for name in options.parts or parts):
        say(line(row))
        rows.append(row)
    groups = {
        work: [row for row in rows if row["work"] == work]
        for work in dict.fromkeys(row["work"] for row in rows)
    }
    say("\n| work | lowest ratio | geometric mean |\n| --- | --- | --- |")
    for work, group in groups.items():
        ratios = [row["ratio"] for row in group]
        target = group[0]["target"]
        mean = ratio(statistics.geometric_mean(ratios), MEAN_TARGETS.get(target, 0) * (len(group) > 2))
        say(f"| {work} | {ratio(min(ratios), target)} | {mean} |")
    write_text(options.out / "peers.md", "\n".join(lines) + "\n")
    write_json(options.out / "peers.json", rows)
    plot(options.out / "peers.png", groups)


if __name__ == "__main__":
    main()

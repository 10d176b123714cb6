"""The machine and the libraries that a measurement was made with."""

import functools
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cpuinfo
import jax

import neurop
from neurop import git
from neurop.profiling.program import current_device


def gpus() -> list[Any]:
    return [device for device in jax.devices() if device.platform == "gpu"]


@functools.cache
def _processor() -> str:
    info = cpuinfo.get_cpu_info()
    # Cloud machines give several generations one brand name; family and model tell them apart.
    return " ".join(str(info[key]) for key in ("brand_raw", "arch", "family", "model") if key in info)


def _hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = current_device()
    return f"{_processor()}, {cores} cores" + ("" if device.platform == "cpu" else f", {device.device_kind}")


def describe(root: Path) -> dict[str, Any]:
    return {
        "device": current_device().platform,
        "hardware": _hardware(),
        "commit": git.describe(root),
        "python": platform.python_version(),
        "neurop": neurop.__version__,
        **{name: version(name) for name in ("jax", "jaxlib", "numpy", "equinox", "optax")},
        "x64": jax.config.read("jax_enable_x64"),
    }


def frameworks() -> dict[str, str]:
    """The versions of those that the test has loaded."""
    return {name: str(sys.modules[name].__version__) for name in ("torch", "flax") if name in sys.modules}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Each entry that differs, as `name: old -> new`. Nested entries get dotted names."""
    changes = []
    for name in {**old, **new}:
        before, after = old.get(name, "(absent)"), new.get(name, "(absent)")
        if isinstance(before, dict) and isinstance(after, dict):
            changes += [f"{name}.{change}" for change in differences(before, after)]
        elif before != after:
            changes.append(f"{name}: {before} -> {after}")
    return changes

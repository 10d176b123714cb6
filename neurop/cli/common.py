"""Options and output that several commands share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Option

from neurop.errors import InputError
from neurop.files import cache_folder

Out = Annotated[Path, Option(help="The folder for the results.", metavar="DIR")]
Seed = Annotated[
    int | None, Option(help="Seeds the random data, the weights and the shuffling.", metavar="N")
]
Settings = Annotated[
    list[str] | None, Option("--set", help="Change a setting of the recipe.", metavar="NAME=VALUE")
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in the folder, if there is one.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Figures = Annotated[bool, Option(help="Draw the figures.")]


def assignments(texts: list[str] | None, option: str = "--set") -> dict[str, str]:
    values = {}
    for text in texts or []:
        written, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, got {text!r}")
        name = written.strip().lower().replace("-", "_")
        if option == "--vary" and name in values:
            raise InputError(f"--vary names {name} twice; give all its values at once, as {name}=A,B")
        values[name] = value
    return values


def cache_compilations() -> None:
    """Keep compiled programs between commands, unless the user has set up JAX's cache otherwise."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def number(name: str, value: float) -> str:
    from neurop.metrics import is_fraction

    if name.endswith("parameters"):
        return f"{value:,.0f}"
    return f"{100 * value:.4g}%" if is_fraction(name) else f"{value:.3g}"


def show_metrics(metrics: Mapping[str, float], out: Path) -> None:
    for name, value in metrics.items():
        print(f"{name:<{max(map(len, metrics))}}  {number(name, value)}")
    print(f"results are in {out}")

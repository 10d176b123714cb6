"""`neurop profile`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neurop.cli import common
from neurop.errors import InputError
from neurop.files import write_json


def profile(
    subject: Annotated[
        str, Argument(help="A case, or spectral, fno, laplace, lno, pole-residue or pole-residue-lno.")
    ] = "fno",
    batch: Annotated[int | None, Option(help="Samples.", metavar="N")] = None,
    width: Annotated[int | None, Option("--width", "--channels", help="Channels.", metavar="N")] = None,
    resolution: Annotated[
        str | None, Option("--resolution", "--grid", help="Points on each axis.", metavar="N[,N]")
    ] = None,
    modes: Annotated[str | None, Option(help="Modes.", metavar="N[,N]")] = None,
    settings: common.Settings = None,
    sweep: Annotated[
        str | None, Option(help="Vary resolution, modes, width or batch.", metavar="NAME=A,B")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write profile.json, and a sweep's plot, there.", metavar="DIR")
    ] = None,
    trace: Annotated[Path | None, Option(help="Write a trace for Perfetto.", metavar="FILE.json.gz")] = None,
) -> None:
    """Time, FLOPs and memory of each layer, forward and backward."""
    from rich.console import Console

    from neurop import profiling
    from neurop.cases.subjects import build, layers_of

    given = {"batch": batch, "width": width, "resolution": resolution, "modes": modes}
    fixed = {name: value for name, value in given.items() if value is not None} | common.assignments(settings)
    variants: dict[int, dict[str, Any]] = {0: {}}
    if sweep:
        [(swept, values)] = common.assignments([sweep], "--sweep").items()
        if not all(value.strip().isdecimal() for value in values.split(",")):
            raise InputError(f"--sweep takes whole numbers, as in resolution=32,64,128; got {sweep!r}")
        variants = {int(value): {swept: int(value)} for value in values.split(",")}
    if trace and trace.is_dir():
        raise InputError(f"--trace takes a file's name, such as {trace / 'trace.json.gz'}, not a folder")
    subjects = {value: build(subject, fixed, changes) for value, changes in variants.items()}
    if folder := (out or Path()) if out or sweep else None:
        folder.mkdir(parents=True, exist_ok=True)

    profiles = {}
    for value, (model, inputs) in subjects.items():
        layers = layers_of(model, inputs)
        print(f"{subject} on {inputs.shape}", *(f"{k}={v}" for k, v in variants[value].items()), flush=True)
        profiles[value] = profiling.profile(layers, (model, (inputs,)) if len(layers) > 1 else None)
        Console().print(profiling.table(profiles[value]))
    if trace:
        profiling.trace(layers, trace)
        print(f"the trace is in {trace.resolve()}")
    if folder:
        rows = [
            variants[value] | {"shape": subjects[value][1].shape} | each.as_dict()
            for value, each in profiles.items()
        ]
        write_json(folder / "profile.json", rows if sweep else rows[0])
        if sweep:
            profiling.plot_sweep(profiles, swept, folder / "sweep.png")
        print(f"results are in {folder.resolve()}")

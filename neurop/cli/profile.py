"""`neurop profile`."""

import ast
import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neurop.cli import common
from neurop.errors import InputError
from neurop.files import write_json

RESULTS = ("profile.json", "profile.html", "sweep.png")
SUBJECT_HELP = (
    "FILE.py:NAME, where NAME() returns (model or function, *arguments); a case; spectral, fno, laplace, "
    "lno, pole-residue or pole-residue-lno; or an earlier profile.json."
)


def profile(
    subject: Annotated[str, Argument(help=SUBJECT_HELP)] = "fno",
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
    depth: Annotated[
        int | None, Option(help="Fold deeper layers into this level.", metavar="N", min=1)
    ] = None,
    backward: Annotated[bool, Option(help="Profile the backward pass too.")] = True,
    against: Annotated[Path | None, Option(help="Compare with an earlier profile.", metavar="DIR")] = None,
    out: Annotated[
        Path | None, Option(help="Write profile.json, profile.html and a sweep's plot there.", metavar="DIR")
    ] = None,
    overwrite: common.Overwrite = False,
    trace: Annotated[Path | None, Option(help="Write a trace for Perfetto.", metavar="FILE.json.gz")] = None,
) -> None:
    """Time and FLOPs of each layer of a model, forward and backward."""
    from rich.console import Console

    from neurop import profiling
    from neurop.cases.folders import output_folder
    from neurop.loading import users_code

    given = {"batch": batch, "width": width, "resolution": resolution, "modes": modes}
    fixed = {name: value for name, value in given.items() if value is not None} | common.assignments(settings)
    variants: dict[int, dict[str, Any]] = {0: {}}
    if sweep:
        [(swept, values)] = common.assignments([sweep], "--sweep").items()
        if not all(value.strip().isdecimal() and int(value) for value in values.split(",")):
            raise InputError(f"--sweep takes whole numbers from 1, as in resolution=32,64,128; got {sweep!r}")
        variants = {int(value): {swept: int(value)} for value in values.split(",")}
    if trace:
        _check_trace(trace, overwrite)
    old = _read(against) if against else None

    def show(new: profiling.Profile) -> profiling.Profile:
        new = new.folded(depth) if depth else new
        Console().print(profiling.table(new))
        if old:
            Console().print(profiling.compare(old.folded(depth) if depth else old, new))
        return new

    if subject.endswith(".json"):
        if fixed or sweep or out or trace:
            raise InputError(f"{subject} is already measured, so it takes only --depth and --against")
        show(_read(Path(subject)))
        return
    subjects = {value: _build(subject, fixed, changes) for value, changes in variants.items()}
    folder = out or (Path() if sweep else None)
    claim = output_folder(folder, "profile", RESULTS, overwrite=overwrite) if folder else None
    with claim or contextlib.nullcontext() as output:
        profiles, rows = {}, []
        for value, (function, *arguments) in subjects.items():
            shape = next((tuple(each.shape) for each in arguments[::-1] if hasattr(each, "shape")), ())
            title = " ".join([f"{subject} on {shape}", *(f"{k}={v}" for k, v in variants[value].items())])
            print(title, flush=True)
            with users_code(f"cannot profile {subject}"):
                measured = profiling.profile_model(function, *arguments, backward=backward)
            profiles[title] = show(measured)
            rows.append(variants[value] | {"shape": shape} | profiles[title].as_dict())
        if trace:
            profiling.trace({subject: (function, arguments)}, trace, backward=backward)
            print(f"the trace is in {trace.resolve()}")
        if output:
            write_json(output.results / "profile.json", rows if sweep else rows[0])
            profiling.write_page(profiles, output.results / "profile.html")
            if sweep:
                curves = [each.folded(depth or 1) for each in profiles.values()]
                profiling.plot_sweep(
                    dict(zip(variants, curves, strict=True)), swept, output.results / "sweep.png"
                )
    if folder:
        print(f"results are in {folder.resolve()}")


def _build(subject: str, settings: dict[str, Any], swept: dict[str, int]) -> tuple[Any, ...]:
    """The function and its arguments. A user's function gets the settings as keywords."""
    from neurop.loading import load_function, users_code

    if ":" not in subject and not subject.endswith(".py"):
        from neurop.cases.subjects import build

        return build(subject, settings, swept)
    function, keywords = load_function(subject), dict(settings)
    for name, text in settings.items():
        with contextlib.suppress(ValueError, SyntaxError):  # It is then a word.
            keywords[name] = ast.literal_eval(str(text))
    with users_code(f"{subject} failed"):
        built = function(**keywords | swept)
    if not (isinstance(built, tuple | list) and built and callable(built[0])):
        raise InputError(f"{subject} must return (model or function, *arguments), got {type(built).__name__}")
    return tuple(built)


def _read(path: Path) -> Any:
    import pydantic

    from neurop.profiling import Profile

    file = path / "profile.json" if path.is_dir() else path
    try:
        return pydantic.TypeAdapter(Profile).validate_json(file.read_bytes())
    except pydantic.ValidationError as error:
        raise InputError(
            f"{file} is not one profile (a sweep holds several): {error.errors()[0]['msg']}"
        ) from None


def _check_trace(path: Path, overwrite: bool) -> None:
    from neurop.profiling.model import TRACE_NAME

    if path.is_dir():
        raise InputError(f"--trace takes a file's name, such as {path / 'trace.json.gz'}, not a folder")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if TRACE_NAME.encode() not in file.read(32):
                raise InputError(f"{path} is not an earlier profile's trace; use --overwrite or another name")

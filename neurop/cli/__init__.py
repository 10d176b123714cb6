"""The command line. Commands import what they need themselves, so that --help does not wait for JAX."""

import sys

import typer

from neurop.cli import cases, check, data, history, profile
from neurop.errors import InputError, NumericalError

app = typer.Typer(
    help="Neural operators in JAX, with gates for accuracy and speed. "
    "Exit status: 0 fine, 1 a check failed, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for with_pytest_options in (check.check, history.bisect):
    app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
        with_pytest_options
    )
app.command("list")(cases.list_cases)
for command in (
    cases.run,
    cases.study,
    cases.bench,
    cases.parity,
    profile.profile,
    data.train,
    data.evaluate,
    data.predict,
    history.report,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="neurop")
    except (InputError, OSError, MemoryError, NumericalError) as error:
        print("error:", *str(error).split() or [type(error).__name__], file=sys.stderr)
        sys.exit(1 if isinstance(error, NumericalError) else 2)

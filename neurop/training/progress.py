"""Showing how far a training is: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINE_SECONDS = 10.0


@contextmanager
def progress(done: int, epochs: int) -> Iterator[Callable[[int, float], None]]:
    """Yield a function to call with each epoch's number and loss."""
    if not sys.stderr.isatty():
        yield _lines(done, epochs)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("training", total=epochs, completed=done)
        yield lambda epoch, loss: bar.update(task, completed=epoch, description=f"loss {loss:.3e}")


def _lines(done: int, epochs: int) -> Callable[[int, float], None]:
    started = shown = time.perf_counter()

    def show(epoch: int, loss: float) -> None:
        nonlocal shown
        now = time.perf_counter()
        # The gaps grow with the run, so that a day's log has a few hundred lines.
        if now - shown >= max(LINE_SECONDS, (now - started) / 30):
            shown, left = now, (now - started) / (epoch - done) * (epochs - epoch)
            print(f"epoch {epoch}/{epochs}: loss {loss:.3e}, {left:.0f} s left", file=sys.stderr, flush=True)

    return show

"""Jobs side by side, each in a process with cores of its own.

A second core speeds one small training up by little, while two trainings on a core each keep nearly all
their speed. This module imports no JAX, so that a worker can choose its cores before any thread starts.
"""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import Any, TypeVar

Job = TypeVar("Job")
Done = TypeVar("Done")


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def side_by_side(
    work: Callable[[Job], Done], jobs: Sequence[Job], processes: int
) -> Iterator[tuple[Job, Done]]:
    """Each job with its result, as they finish. With one process, they run in this one, in order."""
    if (processes := min(processes, len(jobs))) <= 1:
        yield from ((job, work(job)) for job in jobs)
        return
    context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.
    shares = context.SimpleQueue()
    for index in range(processes):
        shares.put(cores()[index::processes] or cores())
    lifeline, held = context.Pipe(duplex=False)
    with ProcessPoolExecutor(processes, context, _start_worker, (shares, lifeline)) as pool:
        try:
            running = {pool.submit(work, job): job for job in jobs}
            yield from ((running[future], future.result()) for future in as_completed(running))
        except BrokenExecutor:
            raise ChildProcessError(
                "a worker died, perhaps for lack of memory; try fewer processes"
            ) from None
        except BaseException:
            held.close()  # Or leaving the block would wait for every job.
            raise


class _NotATerminal(io.TextIOWrapper):
    def isatty(self) -> bool:
        return False


def _start_worker(shares: Any, lifeline: Any) -> None:
    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    share = shares.get()
    if sys.platform == "linux":
        os.sched_setaffinity(0, share)
    # Several progress bars would draw over each other.
    sys.stderr = _NotATerminal(sys.stderr.buffer, sys.stderr.encoding, line_buffering=True)
    threading.Thread(target=end_with_parent, daemon=True).start()

import os
import sys
import time

import pytest

from neurop.parallel import cores, side_by_side


@pytest.mark.skipif(sys.platform != "linux" or len(cores()) < 2, reason="needs two cores to choose from")
def test_a_worker_keeps_to_its_share_of_the_cores():
    shares = [share for _, share in side_by_side(os.sched_getaffinity, [0, 0], 2)]
    assert all(share in (set(cores()[::2]), set(cores()[1::2])) for share in shares)


def test_an_error_ends_the_other_jobs():
    started = time.perf_counter()
    with pytest.raises(ValueError, match="non-negative"):
        list(side_by_side(time.sleep, [600, -1], 2))
    assert time.perf_counter() - started < 300


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(ChildProcessError):
        list(side_by_side(os._exit, [1, 1], 2))

import pytest


@pytest.fixture
def torch():
    """On one thread: beside other tests, its threads wait for each other for whole time slices."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch
    torch.set_num_threads(threads)

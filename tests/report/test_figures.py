import numpy as np
import pytest

from neurop.report import figures
from neurop.spec import Spec
from tests.oracles import normal


@pytest.fixture
def drawn(monkeypatch):
    """Each figure's visible panels under its number, with no pixels rendered."""
    found = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: found.append(figure))
    return lambda index: [axes for axes in found[index].axes if axes.get_visible() and axes.get_title()]


def test_every_channel_is_drawn_on_its_own_coordinates(tmp_path, drawn):
    spec = Spec(out_channels=3, shape=(4, 5), grid="centres", domain={"y": (2, -2), "x": (0, 10)})
    inputs, targets = normal(1, 1, 4, 5), normal(1, 3, 4, 5)
    figures.cases(tmp_path / "cases.png", spec, (inputs, targets), {"model": 2 * targets})
    images = [axes.images[0] for axes in drawn(0) if axes.get_title().startswith("target")]
    np.testing.assert_array_equal([image.get_array() for image in images], targets[0])
    assert images[0].get_extent() == pytest.approx([0, 10, 2, -2])


def test_a_rollout_on_a_line_gets_a_space_time_plot_even_if_it_blew_up(tmp_path):
    spec, truth = Spec(shape=(8,), grid="periodic", steps=3, time_step=0.5), normal(2, 4, 1, 8).astype("f")
    blown = truth * np.float32([1, 1e37, np.inf, np.nan]).reshape(1, 4, 1, 1)
    figures.rollouts(tmp_path, spec, (truth[:, 0], truth), {"$^$": blown})
    assert {path.stem for path in tmp_path.iterdir()} == {"final_state", "step_errors", "space_time"}

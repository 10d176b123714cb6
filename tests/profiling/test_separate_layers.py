import gzip
import json
import re
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from matplotlib.image import imread
from rich.console import Console

from neurop.cases.subjects import build
from neurop.errors import InputError
from neurop.profiling import Call, paired_ratio, plot_sweep, profile, table, time_in_turn, trace

SIZE = 256
X = np.ones((SIZE, SIZE), np.float32)
LINEAR = eqx.nn.Linear(SIZE, SIZE, use_bias=False, key=jax.random.key(0))
LAYERS = {"[/linear] $^$": (LINEAR, (X,)), "integer": (jnp.argmax, (X[0],))}


@pytest.fixture(scope="module")
def measured():
    return profile(LAYERS, (lambda layer, x: layer(layer(x)), (LINEAR, X)), seconds=0.02)


def test_contenders_run_in_turn_with_set_up_and_first_call_off_the_clock():
    order = []

    def first():
        time.sleep(0 if order else 0.3)
        order.append("A")

    second = Call(order.append, lambda: time.sleep(0.1) or ["B"])
    times = time_in_turn({"A": first, "B": second}, seconds=0, rounds=2)
    assert "".join(order) == "AB" + "ABBA" * 2
    assert times["A"].shape == times["B"].shape == (2,)
    assert max(times["A"].min(), times["B"].min()) < 0.1


@pytest.mark.parametrize("count", [8, 9, 30, 4000])
def test_interval_is_the_narrowest_that_the_sign_test_allows(count):
    ratio = paired_ratio(np.random.default_rng(0).permutation(count), np.ones(count))
    assert (ratio.median, ratio.high) == ((count - 1) / 2, count - 1 - ratio.low)
    missed = 2 * scipy.stats.binom.cdf([ratio.low, ratio.low + 1], count, 0.5)
    assert missed[0] <= 0.01 < missed[1]


def test_costs_of_a_matrix_product(measured):
    linear, integer = measured.layers.values()
    assert linear.forward.flops == 2 * SIZE**3
    assert linear.backward.flops == 4 * SIZE**3  # For the weights and for the input.
    assert linear.forward.moved_bytes == 3 * X.nbytes
    assert linear.forward.compile_seconds > 0
    rate = linear.forward.flops / linear.forward.seconds
    assert linear.forward.matrix_share == pytest.approx(rate / measured.ceilings.flops_per_second)
    assert integer.backward is None
    assert measured.whole.forward.flops == 4 * SIZE**3
    assert measured.whole.forward.temporary_bytes >= X.nbytes
    assert 1e8 < measured.ceilings.bytes_per_second < 1e14


def test_table_and_json(measured):
    console = Console(width=80, record=True)
    console.print(table(measured))
    text = console.export_text()
    total = sum(layer.forward.seconds for layer in measured.layers.values())
    assert all(part in text for part in ("[/linear] $^$", "whole", "GFLOP/s", f"{total * 1e3:.3f}"))
    assert json.loads(json.dumps(measured.as_dict()))["layers"]["integer"]["forward"]["seconds"] > 0


def test_flops_of_a_loop_are_marked_as_a_lower_bound(measured):
    looped = profile({"loop": (lambda x: jax.lax.map(jnp.cumsum, x), (X,))}, backward=False, seconds=0)
    for each, marked in ((looped, True), (measured, False)):
        console = Console(width=80, record=True)
        console.print(table(each))
        assert bool(re.search(r">\d.*>\d+%.*at least", console.export_text(), re.DOTALL)) == marked


@pytest.mark.parametrize(
    ("subject", "settings", "swept", "message"),
    [("laplace", {}, {"width": 8}, "no width"), ("lno", {"modes": "3,4"}, {}, "one for each axis")],
)
def test_sizes_that_a_layer_would_ignore_are_refused(subject, settings, swept, message):
    with pytest.raises(InputError, match=message):
        build(subject, settings, swept)


def test_sweep_plot(measured, tmp_path):
    plot_sweep({16: measured, 32: measured}, "$^$", tmp_path / "sweep.png")
    assert imread(tmp_path / "sweep.png").std() > 0.05


def test_trace_names_each_pass(tmp_path):
    trace({"mix": (LINEAR, (X,))}, tmp_path / "trace.json.gz")
    events = json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))["traceEvents"]
    assert {"mix forward", "mix backward"} <= {event.get("name") for event in events}


def test_function_without_a_backward_pass_and_with_donation():
    doubling = jax.jit(lambda x: jax.lax.while_loop(lambda y: y < 9, lambda y: 2 * y, x), donate_argnums=0)
    layers = {"loop": (doubling, (x := jnp.ones(()),))}
    with pytest.raises(InputError, match="backward=False"):
        profile(layers)
    assert profile(layers, backward=False, seconds=0).layers["loop"].backward is None
    assert not x.is_deleted()


@pytest.mark.parametrize("layers", [{}, {"bare": (jnp.sin, X)}, {"constant": (lambda: LINEAR(X), ())}])
def test_bad_layers(layers):
    with pytest.raises(InputError, match="layer"):
        profile(layers)


def test_the_manual_page_runs(pytestconfig, tmp_path, monkeypatch, capsys):
    page = (pytestconfig.rootpath / "docs/profiling.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert re.search(
        r"layers\.1.*convolution.*sum of layers.*Ratio\(median=", capsys.readouterr().out, re.DOTALL
    )
    assert (tmp_path / "sweep.png").exists()

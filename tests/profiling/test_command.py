import gzip
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from neurop.cli import main

USERS_FILE = """
import jax, numpy as np

def subject(points=32, name="<i>mix"):
    def model(x):
        with jax.named_scope(name), jax.named_scope("product"):
            return x @ x
    return model, np.ones((points, points), np.float32)

def bare():
    return abs

def broken():
    return lambda x: x.missing, np.ones(2)
"""


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("neurop.profiling.profile_model.__kwdefaults__", {"backward": True, "seconds": 0})
    Path("mine.py").write_text(USERS_FILE)


@pytest.fixture
def profile(capsys):
    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["profile", *line.split()])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def read(path):
    return json.loads(Path(path).read_text())


def test_a_users_function_is_profiled_folded_and_compared(profile):
    assert profile("mine.py:subject --out old --trace trace.json.gz")[0] == 0
    old = read("old/profile.json")
    assert old["layers"]["<i>mix/product"]["backward"]["flops"] == pytest.approx(4 * 32**3, rel=0.01)
    assert "<i>" not in Path("old/profile.html").read_text()
    events = json.loads(gzip.decompress(Path("trace.json.gz").read_bytes()))["traceEvents"]
    assert "mine.py:subject backward" in {event.get("name") for event in events}

    again = "--set name=other --depth 1 --no-backward --out new --trace trace.json.gz"
    status, output = profile(f"mine.py:subject {again} --against old")
    assert (status, set(read("new/profile.json")["layers"])) == (0, {"other", "(unnamed)"})
    for text in output, profile("new/profile.json --against old/profile.json")[1]:
        assert re.search(r"other .* new.*<i>mix .* gone", text, re.DOTALL)


def test_a_sweep_passes_each_value_and_replaces_only_its_own_files(profile):
    assert profile("mine.py:subject --out one")[0] == 0
    assert profile("mine.py:subject --sweep points=8,16 --no-backward --out one")[0] == 0
    assert [row["shape"] for row in read("one/profile.json")] == [[8, 8], [16, 16]]
    assert Path("one/sweep.png").exists()
    assert "a sweep holds several" in profile("mine.py:subject --against one")[1]
    Path("one/profile.json").write_text("mine")
    for line in ("--out one", "--trace one/profile.json"):
        status, output = profile(f"mine.py:subject {line}")
        assert (status, "--overwrite" in output, Path("one/profile.json").read_text()) == (2, True, "mine")


def test_a_case_and_a_layer_show_their_stages(profile):
    assert profile("heat-reference --no-backward --out one")[0] == 0
    assert {"layers.0/transform", "layers.1/bypass"} <= set(read("one/profile.json")["layers"])
    assert profile("fno --batch 2 --width 2 --resolution 8,8 --modes 2 --set depth=2 --out two")[0] == 0
    layers = read("two/profile.json")["layers"]
    stages = ["bypass", "activation", *(f"convolution/{each}" for each in ("transform", "mixing", "inverse"))]
    for path in (f"blocks.{block}/{stage}" for block in (0, 1) for stage in stages):
        assert min(layers[path][direction]["seconds"] for direction in ("forward", "backward")) > 0
    assert not [path for path in layers if path.count("blocks") > 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mine.py", "FILE.py:NAME"),
        ("mine.py:bare", "must return (model or function, *arguments)"),
        ("mine.py:broken", "mine.py, line 14"),
        ("mine.py:subject --batch 2", "batch"),
        ("mine.py:subject --sweep points=0,8", "whole numbers"),
        ("mine.py:subject --against nowhere", "nowhere"),
    ],
)
def test_bad_input_gets_one_line(profile, line, message):
    status, output = profile(line)
    assert (status, message in output.splitlines()[-1]) == (2, True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_zooms_in_a_browser(profile, tmp_path):
    assert profile("mine.py:subject --no-backward --out .")[0] == 0
    page = tmp_path / "profile.html"
    assert "http" not in page.read_text()
    probe = """<script>const [whole, bar] = document.querySelectorAll("button"), before = bar.offsetWidth;
        bar.click();
        document.title = [before < whole.offsetWidth, bar.offsetWidth == whole.offsetWidth]</script>"""
    page.write_text(page.read_text() + probe)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run(["chromium", *flags, page.as_uri()], capture_output=True, text=True, timeout=120)
    assert "<title>true,true</title>" in shown.stdout

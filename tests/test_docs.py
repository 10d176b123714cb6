import csv
import re
import shlex
from pathlib import Path

import jax
import pytest
import typer

from neurop.cli import app
from tools.faults import FAULTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


# The pages on gates and on profiling are run by those features' own tests.
@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{page}.md" for page in ("models", "training", "your-data", "solvers", "checkpoints")),
    ],
)
def test_the_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks(ROOT / name, "python")
    exec("".join(blocks(ROOT / name, "python")), {})


@pytest.fixture
def quick_compiler():
    """For large networks that hardly run. The usual generator is slow to compile for each weight's shape."""
    jax.config.update("jax_disable_most_optimizations", True)
    with jax.default_prng_impl("unsafe_rbg"):
        yield
    jax.config.update("jax_disable_most_optimizations", False)


def test_the_page_on_ones_own_architecture_runs(neurop, monkeypatch, quick_compiler):
    pytest.importorskip("pdequinox")
    pytest.importorskip("torch")
    page = ROOT / "docs/your-architecture.md"
    exec("".join(blocks(page, "python")), {})

    monkeypatch.syspath_prepend(".")
    Path("networks.py").write_text(blocks(page, "python")[0])
    quick = "epochs=1 optimizer=adamw symmetries=none training_samples=8 validation_samples=8 test_samples=8"
    quick += " transfer_points=16"  # Every prediction then has one shape.
    line = blocks(page, "sh")[0].removeprefix("neurop ")
    status, _, error = neurop(f"{line} --seeds 1 --processes 1", *(f"--set={each}" for each in quick.split()))
    assert status == 0, error
    for row in csv.DictReader(Path("runs/bench/bench.csv").read_text().splitlines()):
        assert (row["diverged"], f"{int(row['parameters']):,}" in page.read_text()) == ("0", True)


def test_every_command_in_the_docs_parses():
    commands = typer.main.get_command(app).commands
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.splitlines()
        if line.startswith("neurop ")
    ]
    assert len(lines) > 10
    for line in lines:
        _, name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_planted_fault_still_has_its_place_in_the_source():
    places = {fault.name: (ROOT / "neurop" / fault.file).read_text().count(fault.right) for fault in FAULTS}
    assert places == dict.fromkeys(places, 1)

"""A run's output folder: checked before the work starts, and filled when it ends."""

import functools
import importlib
import math
import re
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from neurop.cases.catalogue import recipe
from neurop.cases.own_data import OwnData, fingerprint
from neurop.cases.recipe import Outcome, Recipe
from neurop.errors import InputError
from neurop.files import PathLike, write_csv, write_json
from neurop.io.checkpoint import MODEL_FILE, save
from neurop.io.fields import Fields
from neurop.training import Checkpoint

STATE_FILE = "state.npz"
RUN_FILES = re.compile(
    r"state(-[fl]no)?\.npz|([fl]no_)?(model\.npz|history\.csv|losses\.png)|metrics\.json"
    r"|(samples|cases|errors|transfer|final_state|step_errors|responses)\.png"
    r"|python_(final_state\.csv|benchmark\.json)"
)
MAX_SEED = 2**31 - 1


def check_seed(seed: int) -> int:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"a seed must be from 0 to {MAX_SEED}, got {seed}")
    return seed


def claim(out: PathLike, *, overwrite: bool, resume: bool = False, also: tuple[str, ...] = ()) -> Path:
    """Make sure that the folder can be written, and holds no run that we were not asked to touch."""
    folder = Path(out)
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}") from error
    resumable = any(folder.glob("state*.npz"))
    taken = resumable or any((folder / name).exists() for name in (MODEL_FILE, *also))
    if taken and not overwrite and not (resume and resumable):
        ways = "--resume, --overwrite" if resumable and "metrics.json" in also else "--overwrite"
        raise InputError(f"{folder} already holds a run; use {ways} or another folder")
    return folder


def run_case(
    case: str,
    out: PathLike | None = None,
    *,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    figures: bool = True,
) -> Outcome:
    """Make the case's data, train and score. With `out`, write the results there."""
    chosen = recipe(case).updated(settings or {})
    seed = check_seed(chosen.default_seed if seed is None else seed)
    if out is None:
        return chosen.run(seed)
    folder, checkpoint = _start(out, chosen, {"case": case, "seed": seed}, resume, overwrite, figures)
    outcome = chosen.run(seed, checkpoint)
    write_outcome(folder, outcome, {"case": case, "seed": seed, "recipe": chosen.settings()}, figures)
    return outcome


def train(
    fields: Fields,
    out: PathLike | None = None,
    *,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    figures: bool = True,
    announce: Callable[[str], None] = lambda plan: None,
) -> Outcome:
    """Train an FNO on fields from `neurop.io.read_fields`. With `out`, write the results there."""
    chosen = OwnData.suited_to(fields).updated(settings or {})
    kept, held = chosen.split(len(fields.inputs), check_seed(seed))
    announce(
        f"model: FNO of width {chosen.width}, depth {chosen.depth}, "
        f"modes {chosen.modes}, padding {chosen.padding}\n"
        f"training: {len(kept)} samples, and {len(held)} to validate; "
        f"{chosen.epochs} epoch(s) on {jax.device_count()} device(s)"
    )
    if out is None:
        return chosen.train(fields, seed)
    folder, checkpoint = _start(out, chosen, {"data": fingerprint(fields)}, resume, overwrite, figures)
    outcome = chosen.train(fields, seed, checkpoint)
    write_outcome(folder, outcome, {"seed": seed, "recipe": chosen.settings()}, figures)
    return outcome


def _start(
    out: PathLike, chosen: Recipe, identity: dict[str, Any], resume: bool, overwrite: bool, figures: bool
) -> tuple[Path, Checkpoint]:
    folder = claim(out, overwrite=overwrite, resume=resume, also=("metrics.json",))
    settings = chosen.settings() | identity
    if chosen.schedule == "constant":
        del settings["epochs"]  # Any other schedule is stretched over them, so they cannot change.

    # Old files go when training starts: not before, so that bad input loses nothing, and not later,
    # so that two runs never mix.
    @functools.cache
    def on_start() -> None:
        for path in folder.iterdir():
            if path.match(".*.partial") or (overwrite and RUN_FILES.fullmatch(path.name)):
                path.unlink()
        if figures:  # Matplotlib is slow to load, and can do so while we wait for the device.
            threading.Thread(target=importlib.import_module, args=["neurop.report.figures"]).start()

    return folder, Checkpoint(folder / STATE_FILE, resume, settings, on_start)


def write_outcome(folder: Path, outcome: Outcome, about: dict[str, Any], figures: bool) -> None:
    if jax.process_index() > 0:
        return
    for prefix, result in outcome.fits.items():
        save(folder / f"{prefix}{MODEL_FILE}", result.model, about=about | outcome.about)
        rows = np.transpose(list(result.history.values()))
        cells = (["" if math.isnan(value) else f"{value:.9g}" for value in row] for row in rows)
        write_csv(folder / f"{prefix}history.csv", result.history, cells)
    outcome.write(folder)
    # JSON has no NaN: an error that is not finite, as after a rollout that blew up, is null.
    write_json(
        folder / "metrics.json", {k: v if math.isfinite(v) else None for k, v in outcome.metrics.items()}
    )
    if figures:
        from neurop.report.figures import losses

        for prefix, result in outcome.fits.items():
            losses(folder / f"{prefix}losses.png", result.history, result.best_epoch)
        outcome.draw(folder)

"""Whole commands, from start to exit. "First run" means that no compiled program is cached yet."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib

from benchmarks.peers.comparison import Comparison


def command(*arguments, cache=None):
    def run():
        with tempfile.TemporaryDirectory() as out:
            words = [word.format(out=out) for word in map(str, arguments)]
            environment = os.environ | {
                "XDG_CACHE_HOME": cache or out,
                "MPLCONFIGDIR": matplotlib.get_cachedir(),
            }
            subprocess.run(
                [sys.executable, "-m", *words], check=True, stdout=subprocess.DEVNULL, env=environment
            )

    return run


def comparisons(device):
    with tempfile.TemporaryDirectory() as cache:
        run = ("neurop", "run", "darcy-reference", "--out", "{out}/run")
        for figures, ours, theirs in [
            ("with figures", (), ("{out}",)),
            ("no figures", ("--no-figures",), ()),
        ]:
            contenders = {
                "neurop": command(*run, *ours, cache=cache),
                "neurop, first run": command(*run, *ours),
                "plain recipe": command("benchmarks.peers.plain", *theirs),
            }
            yield Comparison(
                "neurop run darcy-reference", figures, 2, contenders, different=tuple(contenders)
            )
        if data := os.environ.get("NEUROP_DATA"):
            file = Path(data, "neuraloperator", "darcy_train_16.npz")
            train = ("neurop", "train", file, "--input", "x", "--target", "y", "--out", "{out}/run")
            contenders = {
                "neurop": command(*train, cache=cache),
                "neurop, first run": command(*train),
                "neuraloperator": command(__name__, file, device),
            }
            yield Comparison("neurop train", "darcy_train_16", 4, contenders, different=tuple(contenders))


def neuraloperator_tutorial(file, device, epochs=100):
    """The model and optimiser of neuraloperator's tutorial, in a bare loop."""
    import numpy as np
    import torch
    from neuralop import H1Loss
    from neuralop.models import FNO
    from neuralop.training import AdamW

    with np.load(file) as arrays:
        x, y = (
            torch.tensor(np.ascontiguousarray(arrays[key], np.float32)).to(device)[:, None] for key in "xy"
        )
    y = (y - y.mean()) / y.std()
    model, loss = FNO((8, 8), 1, 1, 24, projection_channel_ratio=2).to(device), H1Loss(d=2)
    optimizer = AdamW(model.parameters(), lr=1e-2, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            loss(model(x[batch]), y[batch]).backward()
            optimizer.step()
        schedule.step()


if __name__ == "__main__":
    neuraloperator_tutorial(*sys.argv[1:])

"""Using a stored model on a user's file, at any resolution."""

from pathlib import Path
from typing import Any

import numpy as np

from neurop.cases import own_data
from neurop.cases.recipe import Outcome
from neurop.cases.runs import claim, write_outcome
from neurop.errors import InputError
from neurop.files import PathLike, atomic_write
from neurop.io import Fields, load, read_fields, read_header
from neurop.io.arrays import open_arrays
from neurop.io.layouts import to_layout
from neurop.io.stored import check_size
from neurop.models import LNO


class Trained:
    """A run's model, with what it remembers of the data that it was trained on."""

    def __init__(self, run: PathLike) -> None:
        self.model, self.about = load(run), read_header(run)["about"]
        self.network = self.model
        while hasattr(self.network, "model"):
            self.network = self.network.model
        self.steps_in_time = "steps" in self.about or isinstance(self.network, LNO)

    def read(self, path: PathLike, input_key: str, target_key: str | None = None, **options: Any) -> Fields:
        """`read_fields`, with the training file's layout wherever that has the right number of axes."""
        options["trajectories"] = options.get("trajectories") or self.steps_in_time
        options["dimensions"] = getattr(self.model, "dimensions", getattr(self.network, "dimensions", 1))
        options["channels"] = getattr(self.network, "in_channels", 1)
        options["layout"] = options.get("layout") or self._training_layout(path, input_key, target_key)
        trained_on: Any = getattr(self.network, "grid", "nodes")
        fields = read_fields(path, input_key, target_key, default_grid=trained_on, **options)
        if fields.grid != trained_on:
            raise InputError(
                f"the model was trained on a grid of kind {trained_on}, but {path} is of kind {fields.grid}; "
                f"give --grid {trained_on} to treat it alike"
            )
        return fields

    def _training_layout(self, path: PathLike, input_key: str, target_key: str | None) -> str | None:
        if "target_layout" not in self.about:
            return None
        target = self.about["target_layout"]
        inputs = [self.about["input_layout"]]
        if self.steps_in_time:  # Either a whole trajectory or its first state may be the input.
            inputs += [target, target.replace("t", "")]
        with open_arrays(path) as arrays:
            layouts = [
                next((form for form in forms if len(form) == len(arrays[key].shape)), "")
                for key, forms in ((input_key, inputs), (target_key, [target]))
                if key is not None
            ]
        return ",".join(layouts) if all(layouts) else None

    def evaluate(
        self, fields: Fields, out: PathLike | None = None, *, overwrite: bool = False, figures: bool = True
    ) -> Outcome:
        folder = None if out is None else claim(out, overwrite=overwrite)
        outcome = own_data.evaluate(self.model, fields, self.about)
        if folder is not None:
            write_outcome(folder, outcome, {}, figures)
        return outcome

    def predict(self, fields: Fields, steps: int | None = None) -> np.ndarray:
        """The prediction, with its axes in the order of the training target's."""
        layout = self.about.get("target_layout", fields.input_layout)
        if not fields.trajectories:
            if steps is not None:
                raise InputError("--steps is for a model that was trained on trajectories")
            prediction = own_data.apply(self.model, fields.inputs, self.about)
            return to_layout(prediction, layout)
        steps = self.about.get("steps") if steps is None else steps
        if steps is None or steps < 1:
            raise InputError("give the number of steps to predict, from 1 up, with --steps")
        check_size(f"a prediction of {steps} steps", fields.inputs.nbytes * (steps + 1))
        prediction = own_data.apply(self.model, fields.inputs, self.about, steps)
        first = 0 if self.about.get("target_starts_with_input", True) else 1
        return to_layout(prediction[:, first:], layout if "t" in layout else "nt" + layout.replace("n", ""))

    def write_prediction(
        self, fields: Fields, out: PathLike, steps: int | None = None, *, overwrite: bool = False
    ) -> np.ndarray:
        """Write the array `prediction`. Only an earlier prediction is replaced unasked."""
        if Path(out).is_dir():
            raise InputError(f"{out} is a folder; name a file, such as {Path(out, 'prediction.npz')}")
        if Path(out).exists() and not (overwrite or _is_prediction(out)):
            raise InputError(f"{out} exists and is not a prediction; name another file, or give --overwrite")
        try:
            with atomic_write(out) as file:
                prediction = self.predict(fields, steps)
                np.savez(file, prediction=prediction)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror}") from error
        return prediction


def _is_prediction(path: PathLike) -> bool:
    try:
        with open_arrays(path) as arrays:
            return list(arrays) == ["prediction"]
    except InputError:
        return False

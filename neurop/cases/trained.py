"""Using a stored model on a user's file, at any resolution."""

import dataclasses
import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from neurop.cases.architectures import Model, Own, architecture
from neurop.cases.case import Result, in_batches
from neurop.cases.folders import output_folder, refuse_input
from neurop.cases.runs import score_files, write_result
from neurop.errors import InputError
from neurop.files import PathLike, atomic_write
from neurop.io import Fields, load, read_fields, read_header
from neurop.io.arrays import open_arrays
from neurop.io.checkpoint import model_file, needs_network
from neurop.io.layouts import to_layout
from neurop.io.stored import check_size
from neurop.loading import users_code
from neurop.models import LNO, count_parameters, unwrapped
from neurop.problems.problem import forecast
from neurop.problems.user_file import UserFile, finite
from neurop.spec import Data, Spec

# The comment of a prediction's archive, by which a later one knows that it may replace it.
PREDICTION_MARK = b"written by neurop predict"


class Trained:
    """A run's model, with what it remembers of its training data. A user's own needs its `model` again."""

    def __init__(self, run: PathLike, model: Model | None = None) -> None:
        own, self.path, self.about = needs_network(run), model_file(run), read_header(run)["about"]
        # Release 0.1.0 stored no spec, and nor does `neurop.io.save` alone.
        self.spec = _spec(self.about if "shape" in self.about else _outline(load(run)) | self.about)
        if own and model is None:
            raise InputError(
                f"{self.path} holds weights, but not their code; give the --model that trained it"
            )
        chosen = None if model is None else architecture(model, self.spec)
        self.model = load(run, like=chosen.build(self.spec, 0) if isinstance(chosen, Own) else None)
        bare_lno = "shape" not in self.about and isinstance(unwrapped(self.model), LNO)
        self.steps_in_time = self.spec.steps is not None or bare_lno
        self._predict = in_batches(self.model, self.about.get("recipe", {}).get("batch_size"))

    def read(self, path: PathLike, input_key: str, target_key: str | None = None, **options: Any) -> Fields:
        """`read_fields`, with the training file's layout wherever that has the right number of axes."""
        options["trajectories"] = options.get("trajectories") or self.steps_in_time
        options |= {"dimensions": len(self.spec.shape), "channels": self.spec.in_channels}
        options["layout"] = options.get("layout") or self._training_layout(path, input_key, target_key)
        trained_on = self.spec.grid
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
    ) -> Result:
        """Score the model. Trajectories are rolled out from their first frame."""
        problem = UserFile(fields=fields, hold_boundary=self.spec.hold_boundary, clip=self.spec.clip)
        spec, data = problem.spec, Data(test=problem.pair)
        if spec.out_channels != self.spec.out_channels:
            raise InputError(
                f"the model gives {self.spec.out_channels} channel(s), but the target has {spec.out_channels}"
            )

        self._check_grid(fields)
        names = [name for name in score_files(spec) if figures or not name.endswith(".png")]
        inputs: list[PathLike] = [self.path, *problem.sources]
        folder = (
            None if out is None else output_folder(out, "evaluate", names, overwrite=overwrite, inputs=inputs)
        )
        with folder or nullcontext() as output:
            scores = problem.assess(self._predict, data)
            scores.metrics = {"parameters": count_parameters(self.model)} | scores.metrics
            result = Result(spec, data, {}, {"model": scores})
            if output:
                write_result(output.results, result, {}, figures)
        return result

    def predict(self, fields: Fields, steps: int | None = None) -> np.ndarray:
        """The prediction, with its axes in the order of the training target's."""
        self._check_grid(fields)
        layout = self.about.get("target_layout", fields.input_layout)
        if not fields.trajectories:
            if steps is not None:
                raise InputError("--steps is for a model that was trained on trajectories")
            return to_layout(finite(self._predict(fields.inputs)), layout)
        steps = self.spec.steps if steps is None else steps
        if steps is None or steps < 1:
            raise InputError("give the number of steps to predict, from 1 up, with --steps")
        check_size(f"a prediction of {steps} steps", fields.inputs.nbytes * (steps + 1))
        prediction = finite(forecast(self._predict, fields.inputs, steps, self.spec))
        first = 0 if self.about.get("target_starts_with_input", True) else 1
        return to_layout(prediction[:, first:], layout if "t" in layout else "nt" + layout.replace("n", ""))

    def write_prediction(
        self, fields: Fields, out: PathLike, steps: int | None = None, *, overwrite: bool = False
    ) -> np.ndarray:
        """Write the array `prediction`. Only an earlier prediction is replaced unasked."""
        out = Path(out)
        if out.is_dir():
            raise InputError(f"{out} is a folder; name a file, such as {out / 'prediction.npz'}")
        if out.exists() and not (overwrite or _is_prediction(out)):
            raise InputError(f"{out} exists and is not a prediction; name another file, or give --overwrite")
        refuse_input(out, [self.path, fields.path or self.path])
        try:
            with atomic_write(out) as file, zipfile.ZipFile(file, "w") as archive:
                prediction, archive.comment = self.predict(fields, steps), PREDICTION_MARK
                with archive.open("prediction.npy", "w", force_zip64=True) as entry:
                    np.save(entry, prediction)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror}") from error
        return prediction

    def _check_grid(self, fields: Fields) -> None:
        batch = jax.ShapeDtypeStruct(fields.inputs[:2].shape, np.float32)
        with users_code(f"the model cannot take fields of shape {fields.inputs.shape}"):
            eqx.filter_eval_shape(self.model, batch)


def _spec(about: dict[str, Any]) -> Spec:
    known = {field.name: about[field.name] for field in dataclasses.fields(Spec) if field.name in about}
    return dataclasses.replace(Spec(**known), shape=tuple(about["shape"]))


def _outline(model: Any) -> dict[str, Any]:
    """The spec of one of our models. Only the length of its shape is known."""
    network = unwrapped(model)
    axes = getattr(model, "dimensions", getattr(network, "dimensions", 1))
    defaults = {"in_channels": 1, "out_channels": 1, "grid": "nodes"}
    known = {name: getattr(network, name, default) for name, default in defaults.items()}
    return known | {"shape": (0,) * axes}


def _is_prediction(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == PREDICTION_MARK and archive.namelist() == ["prediction.npy"]
    except zipfile.BadZipFile:
        return False

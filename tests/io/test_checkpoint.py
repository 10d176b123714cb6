import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neurop import io, models
from neurop.errors import InputError
from tests.oracles import distance, normal

KEY = jax.random.key(0)
STORED = Path(__file__).parent / "format-1"
FIELD = normal(2, 2, 8)
MODELS = {
    "spectral": lambda: models.SpectralConv(2, 3, (2,), key=KEY, grid="centres", padding=0.5),
    "fno": lambda: models.FNO(
        2, 1, (3,), width=3, depth=2, key=KEY, grid="nodes", padding=None, zero_boundary=True
    ),
    "deep-fno": lambda: models.FNO(2, 1, (2,), width=2, depth=8, key=KEY),
    "laplace": lambda: models.LaplaceLayer(8, 5, 2, key=KEY, activation=jax.nn.tanh),
    "lno": lambda: models.LNO.shared(8, 4, 2),
    "pole-residue": lambda: models.PoleResidueConv(2, 1, 2, key=KEY, duration=3.0),
    "pole-residue-lno": lambda: models.PoleResidueLNO(2, 2, 2, width=2, depth=1, key=KEY),
    "wrapped": lambda: models.Scaled.from_fields(
        models.Symmetrised(MODELS["fno"](), 1), FIELD + 5, 3 * FIELD[:, :1]
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_comes_back_whole(name, tmp_path):
    model = MODELS[name]()
    io.save(tmp_path / "model.npz", model, about={"note": 1})
    assert jax.tree.structure(io.load(tmp_path)) == jax.tree.structure(model)
    np.testing.assert_array_equal(io.load(tmp_path / "model.npz")(FIELD), model(FIELD))
    assert io.read_header(tmp_path)["about"] == {"note": 1}


def test_format_1_opens_in_a_fresh_process_and_predicts_what_it_did():
    """These files stay as they are: a change of format needs a migration that keeps this test green."""
    script = (
        "import json, sys, numpy, neurop.io\n"
        "field = numpy.float32(json.loads(sys.argv[1]))\n"
        "print(json.dumps([neurop.io.load(path)(field).tolist() for path in sys.argv[2:]]))"
    )
    expected = json.loads((STORED / "expected.json").read_text())
    assert expected["outputs"].keys() >= MODELS.keys()
    paths = [STORED / f"{name}.npz" for name in expected["outputs"]]
    output = subprocess.check_output([sys.executable, "-c", script, json.dumps(expected["field"]), *paths])
    for actual, wanted in zip(json.loads(output), expected["outputs"].values(), strict=True):
        assert distance(np.array(actual), np.array(wanted)) < 1e-5


class Own(eqx.Module):
    header: jax.Array
    parts: dict
    activation: object = jax.nn.tanh

    def __call__(self, field):
        return self.activation(field * self.header.astype("f") * self.parts["a.b"].imag)


def own(seed):
    values = normal(4, seed=seed)
    parts = {
        "a.b": jnp.complex64(values[0] + 1j * values[1]),
        "a": {"b": np.arange(3) + seed},
        "key": jax.random.key(seed),
    }
    return Own(jnp.bfloat16(values[2]), parts)


@pytest.mark.parametrize("like", [own(1), models.Scaled.from_fields(own(1), FIELD, FIELD)])
def test_a_users_network_comes_back_inside_the_files_wrappers(like, tmp_path):
    model = models.Scaled.from_fields(models.Symmetrised(own(0), 1), FIELD + 5, 3 * FIELD)
    io.save(tmp_path / "model.npz", model)
    assert eqx.tree_equal(io.load(tmp_path, like=like), model, typematch=True)
    with pytest.raises(InputError, match=r"weights of a Own.*like="):
        io.load(tmp_path)
    with pytest.raises(InputError, match=r"header' is float32 .* should be complex64"):
        io.load(tmp_path, like=Own(jnp.complex64(1), own(0).parts))


def test_one_of_our_models_that_its_arguments_do_not_describe_needs_like(tmp_path):
    altered = eqx.tree_at(lambda model: model.blocks[1].convolution, MODELS["fno"](), jnp.sin)
    for model in altered, models.LaplaceLayer(8, 2, 1, key=KEY, activation=jnp.sin):
        io.save(tmp_path / "model.npz", model)
        assert eqx.tree_equal(io.load(tmp_path, like=model), model)
        with pytest.raises(InputError, match="like="):
            io.load(tmp_path)


def test_like_must_be_the_network_that_the_file_describes():
    assert eqx.tree_equal(io.load(STORED / "fno.npz", like=MODELS["fno"]()), io.load(STORED / "fno.npz"))
    with pytest.raises(InputError, match=r"padding was 0\.5, now 0\.0"):
        io.load(STORED / "spectral.npz", like=models.SpectralConv(2, 3, (2,), key=KEY, grid="centres"))


def header(arrays, **changes):
    return np.frombuffer(json.dumps(json.loads(arrays["header"].tobytes()) | changes).encode(), np.uint8)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a: a.update(bias=a.pop("lift.bias")), "no array 'lift.bias'"),
        (lambda a: a.update({"lift.weight": a["lift.weight"][:2]}), r"'lift.weight' is float32 \(2, 3\)"),
        (lambda a: a.update(spare=np.ones(1)), "does not have: spare"),
        (lambda a: a.update({"lift.bias": np.array([{}] * 3)}), "'lift.bias'"),
        (lambda a: a.pop("header"), "not a neurop checkpoint"),
        (lambda a: a.update(header=header(a, format=2)), "has format 2"),
        (lambda a: a.update(header=header(a, model={"type": "os.system"})), "settings are damaged"),
    ],
)
def test_a_damaged_checkpoint_is_refused(damage, message, tmp_path):
    with np.load(STORED / "fno.npz") as stored:
        arrays = dict(stored)
    damage(arrays)
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(InputError, match=message):
        io.load(tmp_path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    with pytest.raises(InputError, match="not a pytree that holds arrays"):
        io.save(path, lambda field: field)

    def disk_full(file, **arrays):
        file.write(b"half")
        raise OSError("full")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="full"):
        io.save(path, MODELS["lno"]())
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]

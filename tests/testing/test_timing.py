"""The slowdowns here are gross, so that no test is a race. tools/measure_gate.py measures fine ones."""

import json

import jax
import numpy as np
import pytest

from neurop.testing import references, store, timing

LOOP = """
def model(x):
    return jax.lax.fori_loop(0, {steps}, lambda _, y: jnp.tanh({scale} * y @ y), x)

def {name}(timing_regression):
    timing_regression(model, jnp.ones(({size}, {size})), {options})
"""


def loop(project, steps=8, scale=0.5, size=64, name="test_speed", options=""):
    project.write(LOOP.format(**locals()))


def call(project, arguments):
    project.write(f"def test_speed(timing_regression):\n    timing_regression({arguments})")


@pytest.fixture
def recorded(project, monkeypatch):
    monkeypatch.setattr(references, "PROGRAM_SECONDS", (0.2, 0.2, 1, 2))
    loop(project)
    project.update()
    return project


def test_identical_program_is_unchanged_wherever_it_is_written(recorded):
    recorded.write("\n\n# moved\n" + LOOP.format(steps=8, scale=0.5, size=64, name="test_speed", options=""))
    verdict = recorded.expect(
        "unchanged", "Name (time in", outcome="passed", arguments=["--benchmark-json=b"]
    )
    assert not verdict["comparisons"]
    (row,) = json.loads((recorded.path / "b").read_text())["benchmarks"]
    assert row["stats"]["rounds"] >= 3
    assert row["extra_info"]["flops"] >= 2 * 64**3
    assert row["extra_info"]["compile_seconds"] > 0


def test_stored_program_is_for_both_devices_and_has_no_paths(recorded):
    data = recorded.baselines("*.jaxexport")[0].read_bytes()
    assert jax.export.deserialize(bytearray(data)).platforms == ("cpu", "cuda")
    assert b".py" not in data
    assert jax.config.jax_traceback_in_locations_limit != 0


def test_slower_fails_faster_is_flagged_and_equal_passes(recorded):
    loop(recorded, steps=200)
    (comparison,) = recorded.expect("regressed", "99% interval", "--neurop-update")["comparisons"]
    assert 1.1 < comparison["interval"][0] <= comparison["ratio"] <= comparison["interval"][1]
    recorded.update()
    assert len(recorded.baselines("*.jaxexport")) == 1
    loop(recorded, steps=200, scale=0.6, options="tolerance=3")
    recorded.expect("passed", outcome="passed")
    loop(recorded, steps=2)
    recorded.expect("improved", "stale", outcome="passed")


@pytest.mark.parametrize(
    ("attempts", "made", "status"),
    [
        ([[1.0]], 1, "passed"),
        ([[1.3], [1.3]], 2, "regressed"),
        ([[1.3], [1.0], [1.0], [1.0]], 4, "passed"),
        ([[0.9, 1.0, 1.15]] * 4, 4, "passed"),
        ([[0.9, 1.0, 1.25]] * 4, 4, "undecided"),
        ([[0.95, 1.15, 1.3]] * 4, 4, "undecided"),
        ([[1.05, 1.15, 1.3]] * 4, 4, "regressed"),
    ],
)
def test_it_measures_again_in_doubt_and_fails_if_doubt_remains(recorded, monkeypatch, attempts, made, status):
    left = iter(attempts)
    monkeypatch.setattr(references, "_in_turn", lambda *_: np.array([np.resize(next(left), 12), np.ones(12)]))
    loop(recorded, scale=0.6)
    cure = ["quieter machine"] * (status == "undecided")
    recorded.expect(
        status, f"{12 * made} rounds", *cure, outcome="passed" if status == "passed" else "failed"
    )


def test_new_or_renamed_benchmark_fails_twice(recorded):
    loop(recorded, name="test_renamed")
    for _ in range(2):
        recorded.expect("missing baseline", "unused baseline", "test_speed")
    assert len(recorded.baselines()) == 1


def test_changed_shapes_fail(recorded):
    loop(recorded, size=32)
    recorded.expect("mismatch", "float32[64, 64] -> float32[32, 32]", "--neurop-update")


def test_xdist_gives_the_true_verdict(recorded):
    loop(recorded, steps=200)
    result = recorded.run("-n", "2", spawn=True)
    result.assert_outcomes(failed=1)
    assert (result.ret, result.statuses) == (1, ["regressed"])


def test_benchmark_disable_runs_once_and_is_not_judged(recorded):
    loop(recorded, steps=200)
    recorded.expect("not judged", outcome="passed", arguments=["--benchmark-disable"])
    recorded.expect("regressed", arguments=["--benchmark-disable", "--benchmark-enable"])
    call(recorded, "lambda x: x.nonsense, jnp.ones(3)")
    recorded.expect("crashed", "nonsense", arguments=["--benchmark-disable"])


def test_compilation_is_outside_the_timing_and_every_output_is_awaited(project):
    project.write("""
        def model(x):
            time.sleep(1)  # Only while tracing.
            return x[0, 0], {"late": jax.lax.fori_loop(0, 40, lambda _, y: jnp.tanh(y @ y), x)}

        def test_speed(timing_regression, benchmark):
            _, rest = timing_regression(model, jnp.ones((256, 256)))
            assert rest["late"].is_ready()
            # 1.3 GFLOP take longer than this on any CPU; a dispatch alone takes microseconds.
            assert 5e-4 < benchmark.stats["min"] < 1
    """)
    project.expect("updated", outcome="passed", arguments=["--neurop-update"])


def test_more_temporary_memory_fails(project):
    source = "lambda x: jnp.sort(jnp.outer(x[:{}], x)).sum(), jnp.arange(1024.0), tolerance=1e6"
    call(project, source.format(4))
    project.update()
    call(project, source.format(512))
    assert project.expect("regressed")["summary"].startswith("temporary memory")


def test_damaged_missing_and_expired_programs(recorded):
    (path,) = recorded.baselines("*.jaxexport")
    unloadable = path.read_bytes().replace(b"StableHLO_v1.", b"StableHLO_v0.").replace(b"ML\xefR", b"ML\xefX")
    path.write_bytes(unloadable)
    recorded.expect("corrupt baseline", "hash")
    digest = store.digest(unloadable)
    recorded.edit_baseline(program=digest)
    recorded.expect("missing baseline", "jaxexport")
    recorded.baselines()[0].with_suffix(f".{digest[:8]}.jaxexport").write_bytes(unloadable)
    recorded.expect("unchanged", "needs the baseline's commit", "cannot load", outcome="passed")
    loop(recorded, steps=200)
    recorded.expect("no reference", "cannot load", "--neurop-update")


def test_program_past_the_size_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(timing, "MOST_PROGRAM_BYTES", 2**20)
    call(project, "lambda x, w=np.arange(1e6): x * w, jnp.ones(())")
    project.expect("invalid", "pass large arrays as arguments", arguments=["--neurop-update"])
    assert not project.baselines("*")


@pytest.mark.parametrize(
    "jit", ["jax.jit(step, donate_argnums=(0, 1))", "eqx.filter_jit(step, donate='all')"]
)
def test_modules_optimiser_states_keys_and_donation(project, jit):
    project.write(f"""
        import optax
        optimiser = optax.adam(0.1)

        def step(model, state, key):
            gradient = jax.grad(lambda model: model(jax.random.normal(key, (3,))).sum())(model)
            updates, state = optimiser.update(gradient, state)
            return optax.apply_updates(model, updates), state

        def test_speed(timing_regression):
            model = eqx.nn.Linear(3, 2, key=jax.random.key(0))
            trained, _ = timing_regression({jit}, model, optimiser.init(model), jax.random.key(1))
            np.testing.assert_allclose(trained.bias, model.bias - 0.1, atol=1e-5)
    """)
    project.update()
    assert json.loads(project.baselines()[0].read_text())["donated"][:7] == list(range(7))
    project.expect("unchanged", outcome="passed")


def test_local_float64_loops_and_platform_branches(project):
    project.write("""
        def model(x):
            with jax.enable_x64(True):
                y = jax.lax.while_loop(lambda y: y[0] < 9, lambda y: 2 * y, x.astype("float64") + 1e-12)
                return jax.lax.platform_dependent(y - 16, cpu=jnp.abs, default=jnp.cos).astype(x.dtype)

        def test_speed(timing_regression):
            np.testing.assert_allclose(timing_regression(model, jnp.ones(3)), 16e-12, rtol=1e-3)
    """)
    project.update()
    project.expect("unchanged", outcome="passed")


@pytest.mark.parametrize(
    "arguments",
    [
        "lambda: time.sleep({})",
        "lambda x: (np.sort(x), time.sleep({})), np.ones(9)",
        "lambda x: time.sleep({}) or (x @ x).sum(), np.ones((9, 9))",
        "lambda x: jax.pure_callback(lambda y: time.sleep({}) or y, x, x), jnp.ones(9)",
        "lambda x: time.sleep({}) or x + 1, jnp.ones(9), host=True",
    ],
    ids=["no arrays", "numpy", "numpy that traces", "callback", "asked for"],
)
def test_host_code_passes_after_an_update_and_then_needs_a_commit(project, arguments):
    call(project, arguments.format(0.001))
    project.update()
    assert not project.baselines("*.jaxexport")
    project.expect("unchanged", "as it was at the update", outcome="passed")
    call(project, arguments.format(0.03))
    project.expect("no reference", "host code", "git knows no repository")


def test_an_update_judges_first_and_leaves_an_unchanged_baseline_alone(recorded):
    before = [path.read_bytes() for path in recorded.baselines("*")]
    recorded.expect("unchanged", arguments=["--neurop-update"], outcome="passed")
    assert [path.read_bytes() for path in recorded.baselines("*")] == before
    loop(recorded, steps=200)
    recorded.expect("updated", "accepted: regressed", " -> ", arguments=["--neurop-update"], outcome="passed")
    assert json.loads(recorded.baselines()[0].read_text())["accepted"]["time"] > 2


STEPS = {
    "dict": """
        def step(state, x):
            state["w"] = work(state["w"] + x)
            return x.sum()
        model = {{"w": jnp.eye(64)}}
    """,
    "flax": """
        from flax import nnx
        @nnx.jit
        def step(layer, x):
            layer.kernel[...] = work(layer.kernel[...] + x)
            return x.sum()
        model = nnx.Linear(64, 64, rngs=nnx.Rngs(0))
    """,
}


@pytest.mark.parametrize("kind", STEPS)
def test_work_on_an_argument_counts(project, kind):
    if kind == "flax":
        pytest.importorskip("flax.nnx")
    source = (
        STEPS[kind]
        + """
        work = lambda x: jax.lax.fori_loop(0, {}, lambda _, y: jnp.tanh(y @ y), x)
        def test_speed(timing_regression):
            assert timing_regression(step, model, jnp.ones((64, 64))) == 64 * 64
    """
    )
    project.write(source.format(2))
    project.update()
    project.expect("unchanged", outcome="passed")
    project.write(source.format(200))
    project.expect("regressed", "stored program")
    assert ("flax" in json.loads(project.baselines()[0].read_text())["environment"]) >= (kind == "flax")


def test_work_that_is_kept_outside_the_arguments_is_refused(project):
    project.write("""
        KEPT = []
        def test_speed(timing_regression):
            timing_regression(lambda x: KEPT.append(x @ x) or x.sum(), jnp.ones((9, 9)))
    """)
    project.expect("invalid", "outside its arguments", "host=True", arguments=["--neurop-update"])


@pytest.mark.parametrize(
    "arguments",
    [
        "np.sort, np.ones(({}, 4))",
        "lambda batch: [np.sort(x) for x in batch] and None, [np.ones(3)] * {}",
        "lambda batch: np.sort(batch['x']).sum(), {{'x': np.ones({})}}",
        "lambda x=np.ones({}): x.sum()",
        "(lambda x: lambda w: (w * x).sum())(jnp.ones({})), jnp.ones(())",
        "lambda: np.ones({})",
        "lambda batch: batch.x.sum(), __import__('types').SimpleNamespace(x=np.ones({}))",
    ],
    ids=["argument", "list", "dict", "default", "closure", "result", "object"],
)
def test_a_smaller_workload_is_a_mismatch(project, arguments):
    call(project, arguments.format(8))
    project.update()
    call(project, arguments.format(4))
    project.expect("mismatch", "the workload changed")


def test_codspeed_gets_a_verdict(recorded):
    pytest.importorskip("pytest_codspeed")
    loop(recorded, steps=200)
    options = (
        "-p",
        "pytest_codspeed.plugin",
        "--codspeed",
        "--codspeed-warmup-time=0",
        "--codspeed-max-rounds=1",
    )
    assert recorded.run(*options, spawn=True).statuses == ["regressed"]


def test_program_that_became_host_code_needs_a_commit(recorded):
    call(recorded, "np.sort, jnp.ones((64, 64))")
    recorded.expect("no reference", "this is host code")


@pytest.mark.parametrize("function", ["jnp.sin", "lambda x: x.at[0].set(2)"])
def test_jax_code_on_numpy_arrays_is_a_program(project, function):
    call(project, f"{function}, np.ones(3, np.float32)")
    project.update()
    assert project.baselines("*.jaxexport")


def test_arrays_that_jit_would_drop_from_the_result_are_refused(project):
    call(project, "lambda x: (x.sum(), __import__('types').SimpleNamespace(y=[x @ x])), jnp.ones((9, 9))")
    project.expect("invalid", "SimpleNamespace, which is not a pytree", arguments=["--neurop-update"])


def test_result_in_place_of_function_is_refused(project):
    call(project, "jnp.ones(3)")
    project.expect("invalid", "not its result")


def test_a_failure_names_the_layer_that_grew(project):
    source = """
        class Layer(eqx.Module):
            steps: int
            def __call__(self, x):
                return jax.lax.fori_loop(0, self.steps, lambda _, y: jnp.tanh(y @ y), x)

        class Model(eqx.Module):
            first: Layer
            second: Layer
            def __call__(self, x):
                return self.second(self.first(x))

        def test_speed(timing_regression):
            timing_regression(Model(Layer(100), Layer({})), jnp.ones((64, 64)))
    """
    project.write(source.format(2))
    project.update()
    project.write(source.format(300))
    verdict = project.expect("regressed")
    assert verdict["details"][0].startswith("grew most: second ")
    assert next(iter(verdict["layers"])) == "second"
    assert "Layers that grew" in (project.path / "report/index.html").read_text()


def test_numpy_code_that_keeps_arrays_is_host_code(project):
    project.write("""
        class Sum:
            total = 0
            def add(self, x):
                self.total = self.total + x
                return np.tanh(self.total)

        def test_speed(timing_regression):
            timing_regression(Sum().add, np.ones(3))
    """)
    project.expect("updated", "host code", arguments=["--neurop-update"], outcome="passed")

"""Trains a small FNO on the given number of CPU devices, alone or as one of two processes."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

devices, *cluster = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(devices))
if cluster:
    address = f"127.0.0.1:{cluster[0]}"
    jax.distributed.initialize(
        address, 2, int(cluster[1]), coordinator_bind_address=address, initialization_timeout=120
    )

from neurop.models import FNO  # noqa: E402
from neurop.training import fit, random_symmetry  # noqa: E402

inputs = np.random.default_rng(0).standard_normal((28, 1, 8), np.float32)
targets = np.roll(inputs, 1, -1) ** 2
model = FNO(1, 1, (3,), width=4, depth=1, key=jax.random.key(0))
# Neither the batch of 7 nor the last one of 2 divides among the devices.
result = fit(
    model,
    (inputs[:23], targets[:23]),
    (inputs[23:], targets[23:]),
    epochs=4,
    batch_size=7,
    augment=random_symmetry,
)
numbers = [*result.history["loss"], *result.history["validation"], float(np.abs(result.model(inputs)).sum())]
# A loss that mixes the samples, in batches that the devices can share and a last one that they cannot.
mixed = fit(
    jnp.ones(8),
    (inputs[:17], targets[:17]),
    epochs=3,
    batch_size=12,
    loss=lambda gain, x, y: jnp.mean(
        (gain[None, None] * (x - x.mean(0, keepdims=True)) - y) ** 2, axis=(1, 2)
    ),
)
numbers += [*mixed.history["loss"], *mixed.model.tolist()]
print(json.dumps({"devices": jax.device_count(), "numbers": numbers}))

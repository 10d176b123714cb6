"""Taking a large offset off fields on the host, where it costs no digits. A device has only float32."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

LARGE = 16  # Standard deviations. A smaller offset costs less than four bits.


class Offset(NamedTuple):
    """One number for each channel of fields with `dimensions` grid axes."""

    values: tuple[float, ...] = ()
    dimensions: int = 0

    @classmethod
    def where_large(cls, shift: Sequence[float], scale: Sequence[float], dimensions: int) -> "Offset":
        pairs = zip(shift, scale, strict=True)
        return cls(
            tuple(mean if abs(mean) > LARGE * spread > 0 else 0.0 for mean, spread in pairs), dimensions
        )

    def __bool__(self) -> bool:
        return any(self.values)

    def off(self, fields: Any) -> Any:
        """NumPy arrays come back in float64, if there is an offset."""
        return self._added(-1, fields)

    def on(self, fields: Any) -> Any:
        return self._added(1, fields)

    def _added(self, sign: int, fields: Any) -> Any:
        channels = fields.ndim - self.dimensions - 1
        # Fields of a wrong shape go on to the model, whose error names them.
        if not self or channels < 0 or fields.shape[channels] != len(self.values):
            return fields
        return fields + sign * np.reshape(self.values, (*[1] * channels, -1, *[1] * self.dimensions))

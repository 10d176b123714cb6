"""Time, FLOPs and memory of any JAX function."""

from neurop.profiling.timer import Call, Ratio, paired_ratio, time_in_turn

__all__ = ["Call", "Ratio", "paired_ratio", "time_in_turn"]

"""Time, FLOPs and memory of any JAX function."""

from neurop.profiling.device import Ceilings, ceilings
from neurop.profiling.display import plot_sweep, table
from neurop.profiling.layers import Cost, LayerCost, Profile, profile, trace
from neurop.profiling.timeline import layer_seconds
from neurop.profiling.timer import Call, Ratio, paired_ratio, time_in_turn

__all__ = [
    "Call",
    "Ceilings",
    "Cost",
    "LayerCost",
    "Profile",
    "Ratio",
    "ceilings",
    "layer_seconds",
    "paired_ratio",
    "plot_sweep",
    "profile",
    "table",
    "time_in_turn",
    "trace",
]

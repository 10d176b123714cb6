"""Time, FLOPs and memory of a model or function, and of each layer in it."""

from neurop.profiling.costs import Cost, LayerCost, Profile
from neurop.profiling.device import Ceilings, ceilings
from neurop.profiling.display import compare, plot_sweep, table, write_page
from neurop.profiling.layers import profile
from neurop.profiling.model import profile_model, trace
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
    "compare",
    "layer_seconds",
    "paired_ratio",
    "plot_sweep",
    "profile",
    "profile_model",
    "table",
    "time_in_turn",
    "trace",
    "write_page",
]

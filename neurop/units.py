"""How a figure is shown to a reader."""


class Relative(float):
    """A relative error. Files hold it as a fraction, and readers see a percentage."""


def shown(value: float) -> str:
    if isinstance(value, Relative):
        return f"{100 * value:.4g}%"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"

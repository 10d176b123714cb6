"""Neural operators in JAX. Nothing is imported here, because every pytest run loads our plugin."""

__version__ = "0.1.0"

"""Regression gates and property checks for any JAX project. Every pytest run imports this: keep it empty."""

"""Checkpoints, users' array files and athena's exchange files."""

from neurop.io.checkpoint import load, read_header, save
from neurop.io.fields import Fields, read_fields

__all__ = ["Fields", "load", "read_fields", "read_header", "save"]

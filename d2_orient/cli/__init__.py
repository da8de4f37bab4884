"""The ``d2-orient`` command: argument parsing and messages."""

from .commands import main

__all__ = ["main"]

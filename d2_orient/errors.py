"""Errors that a user can put right. The command line prints them without a traceback."""


class OrientError(Exception):
    """Base of every error whose message says what to change."""


class ConfigError(OrientError, ValueError):
    """A config file, key or value cannot be used."""


class DataError(OrientError, ValueError):
    """A data folder, label file or image cannot be used."""


class WeightsError(OrientError, RuntimeError):
    """Weights are missing, unreadable, or belong to other classes or another model."""


class ImageError(DataError):
    """An image file is missing or damaged."""


class Stopped(KeyboardInterrupt):
    """Training was told to stop by this signal, and has saved a checkpoint."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

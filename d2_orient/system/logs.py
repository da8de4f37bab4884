"""Where a command's messages go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm
from rich import get_console

_FORMAT = "[%(asctime)s] %(message)s"


class _ConsoleHandler(logging.Handler):
    """Prints above any progress bar, and takes no text for markup."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = f"warning: {record.getMessage()}" if warning else record.getMessage()
        text = text.encode(errors="backslashreplace").decode()  # file names need not be UTF-8
        get_console().out(text, style="yellow" if warning else None, highlight=False)


class _FileHandler(logging.FileHandler):
    """Says once, and without a traceback, that the log cannot be written, as on a full disk."""

    _failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
        elif not self._failed:
            self._failed = True
            print(f"warning: {self.baseFilename} could not be written: {error}", file=sys.stderr)

    def close(self) -> None:
        with suppress(OSError):  # it was reported with the line that is still waiting
            super().close()


@contextmanager
def logging_to(folder: str | Path | None = None, quiet: bool = False) -> Iterator[None]:
    """Send the main process's messages to the console, and to ``log.txt`` in any `folder`.

    Within another such block, it adds only what that one lacks.
    """
    logger = logging.getLogger("d2_orient")
    heard = comm.is_main_process() and not quiet
    handlers: list[logging.Handler] = [logging.NullHandler()]
    if heard and not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        handlers.append(_ConsoleHandler())
    if folder is not None and heard:
        log = str(Path(folder, "log.txt").resolve())
        if log not in (getattr(handler, "baseFilename", None) for handler in logger.handlers):
            Path(folder).mkdir(parents=True, exist_ok=True)
            handlers.append(_FileHandler(log, encoding="utf-8", errors="backslashreplace"))
    logger.setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(logging.Formatter(_FORMAT))
        logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
            handler.close()

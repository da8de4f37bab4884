"""Where a command's messages go."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def logging_to(folder: str | Path | None = None, quiet: bool = False) -> Iterator[None]:
    """Send the main process's messages to the console, and to ``log.txt`` in any `folder`."""
    logger = logging.getLogger("d2_orient")
    heard = comm.is_main_process() and not quiet
    handlers: list[logging.Handler] = [_ConsoleHandler() if heard else logging.NullHandler()]
    if folder is not None and heard:
        Path(folder).mkdir(parents=True, exist_ok=True)
        handlers.append(logging.FileHandler(Path(folder, "log.txt"), encoding="utf-8"))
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

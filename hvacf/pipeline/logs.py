"""The log handler for processes without a terminal: scheduled commands and training workers."""

import logging
import sys

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _StderrHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Looks up `sys.stderr` for each record, so that it follows redirection."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def configure_logging() -> None:
    """Send hvacf's records of level INFO and above to `sys.stderr`, unless a handler already receives them."""
    logger = logging.getLogger("hvacf")
    if logger.hasHandlers():
        return
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Horovod adds a root handler when it logs, which would repeat every line

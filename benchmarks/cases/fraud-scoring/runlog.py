import logging
import sys
from collections import deque


class FailureContext(logging.Handler):
    """Print the records that led up to an error."""

    def __init__(self, last=None):
        super().__init__(logging.DEBUG)
        self.buffer = deque(maxlen=last)

    def emit(self, record):
        self.buffer.append(record)
        if record.levelno >= logging.ERROR:
            while self.buffer:
                print(self.format(self.buffer.popleft()), file=sys.stderr)


def configure(name, *handlers):
    console = logging.StreamHandler(sys.stdout)
    console.setLevel(logging.INFO)
    logger = logging.getLogger(name)
    logger.setLevel(logging.DEBUG)
    for handler in (console, *handlers):
        logger.addHandler(handler)

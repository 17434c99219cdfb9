import logging
from logging.handlers import MemoryHandler


def get_logger(name, trace_path=None):
    logger = logging.getLogger(name)
    logger.setLevel(logging.DEBUG)
    console = logging.StreamHandler()
    console.setLevel(logging.INFO)
    logger.addHandler(console)
    sink = logging.FileHandler(trace_path) if trace_path else None
    logger.addHandler(MemoryHandler(capacity=16, target=sink))
    return logger

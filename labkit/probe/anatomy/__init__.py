"""Account for the tensor memory of a step, from the allocator's own events."""

from .tracer import Tracer

__all__ = ["Tracer"]

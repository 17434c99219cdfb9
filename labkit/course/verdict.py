"""Right or wrong, shown so that it is clear from across a room."""

from labkit.views.document import Callout, Paragraph
from labkit.views.style import BROKEN, FIXED


def describe_verdict(is_right: bool, headline: str, details: str = "") -> Callout:
    mark, colour = ("✓", FIXED) if is_right else ("✗", BROKEN)
    title = Paragraph(f"{mark} {headline}", strong=True)
    return Callout([title, Paragraph(details)] if details else [title], colour)

"""Show runs and reports as figures, HTML and text."""

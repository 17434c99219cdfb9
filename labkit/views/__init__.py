"""Draw records as figures, HTML and text."""

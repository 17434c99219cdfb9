"""Sphinx's settings for `make site`."""

project = html_title = "labkit"
extensions = ["myst_nb"]
html_theme = "furo"
html_show_copyright = False
nb_execution_mode = "off"  # the notebooks are committed with their outputs
myst_heading_anchors = 3
html_static_path = ["static"]
html_css_files = ["lessons.css"]

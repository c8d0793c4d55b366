"""Sphinx's configuration for `make docs`."""

project = "pmlfit"
html_title = "pmlfit"
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath", "html_image"]
myst_heading_anchors = 4
default_role = "literal"
autodoc_typehints = "none"  # the docstrings give the types
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]  # allows several names on a line
# scikit-learn generates these methods, whose docstrings link into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}

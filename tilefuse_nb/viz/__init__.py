"""Pictures and reports for notebooks. Nothing here loads matplotlib or anywidget until a picture is shown.

A `Page` turns a `Choice` into a `Scene`, through that view in the table of views/. figure.py and web/ paint it.
"""

from tilefuse_nb.viz.report import display_bundle

__all__ = ["display_bundle"]

"""Sphinx's settings for the manual, which `make docs` builds. The pages are plain Markdown, with no directives."""

import re
from pathlib import Path

project = "symgraph"
extensions = ["myst_parser"]
myst_heading_anchors = 4  # the same anchors as a code host gives
nitpicky = True  # with `-W`, a link to a page, heading or file that is not there fails the build

html_theme = "furo"
html_title = "symgraph"
html_show_copyright = False
html_copy_source = False


def add_contents(app, name, source):
    """Give the site a sidebar with the headings of index.md, and under each the pages that it links to."""
    if name != "index":
        return
    for section in Path(app.srcdir, "index.md").read_text("utf-8").split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        pages = re.findall(r"(?m)^\| \[[^]]*\]\(([\w-]+)\.md\)", section)
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```\n"])


def setup(app):
    app.connect("source-read", add_contents)

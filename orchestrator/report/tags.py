"""Build HTML and SVG in which every plain string is escaped."""

from markupsafe import Markup, escape


def tag(name: str, *children: object, css: str = "", **attributes: object) -> Markup:
    """`css` is the class, and an underscore in an attribute's name is a hyphen."""
    written = f' class="{escape(css)}"' if css else ""
    for key, value in attributes.items():
        shown = f"{value:.1f}" if isinstance(value, float) else escape(value)
        written += f' {key.replace("_", "-")}="{shown}"'
    return Markup(f"<{name}{written}>{''.join(map(escape, children))}</{name}>")

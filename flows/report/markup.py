"""HTML and SVG in which a plain string is always text. Only `tag` makes markup."""

import html
import math
from collections.abc import Iterable, Sequence

from ..cli.terminal import plain


class Html(str):
    """Markup, which is not escaped again."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    """Children may be nested in lists, and None is left out. `class_` stands for class."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{spelled}>{_joined(children)}</{name}>")


def _joined(children: Iterable[object]) -> str:
    return "".join(
        child if isinstance(child, Html) else _joined(child) if isinstance(child, list) else _escaped(child)
        for child in children
        if child is not None
    )


def _escaped(value: object) -> str:
    return html.escape(plain(f"{value:,}" if type(value) is int else str(value).replace("\r\n", "\n")).plain)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> Html:
    def row(kind: str, cells: Sequence[object]) -> Html:
        return tag("tr", [tag(kind, cell, class_="number" * (n in right)) for n, cell in enumerate(cells)])

    return tag("div", tag("table", row("th", headings), [row("td", cells) for cells in rows]), class_="wide")


def bar(total: int, **parts: int) -> Html:
    """Parts of a whole side by side, coloured by their names. The smallest still shows."""
    spans = [
        tag("span", class_=name, style=f"width:{part / total:.2%}") for name, part in parts.items() if part
    ]
    return tag("div", spans, class_="bar")


def histogram(title: str, edges: Sequence[str], **series: Sequence[int]) -> Html:
    """Stacked columns, coloured by the names of the series. Column n lies between edges n and n + 1."""
    totals = [sum(counts) for counts in zip(*series.values(), strict=True)]
    used = [n for n, total in enumerate(totals) if total]
    if not used:
        return Html()
    left, top, width, height = 56, 8, 420, 130
    step, tallest, shapes = width / (used[-1] + 1 - used[0]), max(totals), []
    for n in used:
        x, y = left + (n - used[0]) * step, float(top + height)
        for name, counts in series.items():
            if counts[n]:
                y -= (size := max(1, height * counts[n] / tallest))
                hint = tag("title", f"{edges[n]} to {edges[n + 1]}: {counts[n]:,} {name}")
                box = {"x": f"{x:.1f}", "y": f"{y:.1f}", "width": f"{step - 1:.1f}", "height": f"{size:.1f}"}
                shapes.append(tag("rect", hint, class_=name, **box))
    for n in range(used[0], used[-1] + 2, math.ceil(52 / step)):
        place = f"{left + (n - used[0]) * step:.1f}"
        shapes.append(tag("text", edges[n], x=place, y=top + height + 16, text_anchor="middle"))
    for count, level in (tallest, top + 8), (0, top + height):
        shapes.append(tag("text", count, x=left - 6, y=level, text_anchor="end"))
    chart = tag("svg", shapes, viewBox="0 0 500 162", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), chart)

"""The pieces that displays are made of. A `str` is always escaped; only `Html` is taken as it is.

Styles are inline and colours translucent, so that a display looks right in any front end, light or dark.
"""

import html
from collections.abc import Iterable, Mapping, Sequence

# A display is for a glance. The objects themselves have the rest.
ITEMS, CHARACTERS, LINES = 40, 400, 200

GREY, GREEN, AMBER, RED = "128,128,128", "26,160,96", "224,150,0", "220,60,60"
_RULE = f"1px solid rgba({GREY},.35)"
_CELL = "padding:2px 16px 2px 0;text-align:left;vertical-align:top;border:0;background:none;"
_ROW = "background:none;border:0"
_TABLE = "border-collapse:collapse;margin:6px 0 0;font-size:inherit;width:auto;color:inherit;table-layout:auto"


class Html(str):
    """Markup in which all text has been escaped."""


def escape(value: object, limit: int = CHARACTERS) -> Html:
    if isinstance(value, Html):
        return value
    text = str(value)
    text = text if len(text) <= limit else text[:limit] + "…"
    shown = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    # Notebooks typeset whatever lies between dollar signs or in \(...\) as TeX, which can hold links and styles.
    return Html(html.escape(shown).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>"))


def join(parts: Iterable[object], separator: str = "") -> Html:
    return Html(separator.join(map(escape, parts)))


def element(tag: str, style: str, *parts: object) -> Html:
    return Html(f'<{tag} style="{style}">{join(parts)}</{tag}>')


def badge(text: object, colour: str = GREY) -> Html:
    return element(
        "span", f"display:inline-block;padding:0 8px;margin:1px 0;border-radius:9px;background:rgba({colour},.2)", text
    )


def note(text: object) -> Html:
    return element("div", "margin-top:6px;opacity:.75", text)


def _rest(count: int, shown: int = ITEMS) -> list[str]:
    return [f"and {count - shown:,} more"] if count > shown else []


def badges(texts: Sequence[str]) -> Html:
    return join([*map(badge, texts[:ITEMS]), *_rest(len(texts))], " ")


def facts(named: Mapping[str, object]) -> Html:
    """A table of names and values. Values that are None or empty are left out."""
    rows = [
        element(
            "tr",
            _ROW,
            element("th", _CELL + "font-weight:normal;opacity:.75;white-space:nowrap", name),
            element("td", _CELL, value),
        )
        for name, value in named.items()
        if value not in (None, "")
    ]
    return element("table", _TABLE, *rows)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], most: int = ITEMS) -> Html:
    """A table. If there are many rows, it shows only the last ones."""
    head = element("tr", _ROW, *(element("th", _CELL + f"border-bottom:{_RULE}", heading) for heading in headings))
    body = [element("tr", _ROW, *(element("td", _CELL, cell) for cell in row)) for row in rows[-most:]]
    earlier = [note(f"The last {most} of {len(rows):,}.")] if len(rows) > most else []
    return join([element("table", _TABLE, head, *body), *earlier])


def listing(text: str, summary: str) -> Html:
    """A block of code, collapsed if it is long."""
    lines = text.splitlines()
    code = join([*lines[:LINES], *_rest(len(lines), LINES)], "\n")
    block = element("pre", f"margin:8px 0 0;padding:8px;overflow:auto;white-space:pre;background:rgba({GREY},.1)", code)
    if len(lines) <= ITEMS // 2:
        return block
    return element("details", "margin-top:6px", element("summary", "cursor:pointer;display:list-item", summary), block)


def card(kind: str, title: object, mark: Html | None, *body: Html) -> Html:
    heading = join([element("span", "opacity:.75", kind), element("b", "", title), *([mark] if mark else [])], " ")
    frame = f"border:{_RULE};border-radius:8px;padding:10px 14px;line-height:1.5;overflow:auto"
    return element(
        "div", f"display:inline-block;box-sizing:border-box;max-width:min(100%,56em);{frame}", heading, *body
    )

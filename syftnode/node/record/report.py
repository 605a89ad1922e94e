"""The record as one web page, for printing. It has no script and loads nothing.

Its last line has the signature, which covers every line before it. One of those has the statement, as JSON.
"""

import functools
import hashlib
import html
import re
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from typing import IO

import msgspec

from syftnode.jobs.wording import counted
from syftnode.node.record.listing import Release, version_text
from syftnode.node.record.statement import Statement, changed
from syftnode.protocol.text import printable

START = "<!doctype html>"
_STATEMENT = '<meta name="syftnode-record" content="'
_LAST_LINE = re.compile(r'<code id="signature">([0-9a-f]{128})</code></dd></dl></footer></body></html>\s*')
_HEADINGS = ("No.", "Time", "User", "Dataset", "What left", "Size", "Who allowed it")
_RESAVED = "a browser rewrites a page that it saves"
_SCOPE = (
    "The record has each result, repeated download, noised query, analysis, training round and evaluation of private "
    "data. Of public data, it has who opened a dataset and who downloaded it, and not what they computed from it. It "
    "does not have what users are told of a dataset's columns, what they computed from made-up rows, or what a steward "
    "saw in a preview. "
    "Each step of an analysis takes a number, so the releases' numbers can skip."
)


@functools.lru_cache(4096)
def _text(text: str | None) -> str:
    return f"<bdi>{html.escape(printable(text or ''))}</bdi>"


def _row(release: Release) -> str:
    def small(text: str, when: object) -> str:
        return f"<small>{text}</small>" if when else ""

    size, steps = release["bytes"], release["steps"]
    cells = (
        release["number"],
        f"{release['time'][:10]}<small>{release['time'][11:19]} {release['time'][19:]}</small>",
        _text(release["user"]),
        _text(release["dataset"]) + small(f"version {version_text(release)}", release["dataset"]),
        _text(release["what"])
        + small(f"Reason: {_text(release['reason'])}", release["reason"])
        + small(f"Request {_text(release['request'])}", release["request"]),
        ("not known" if size is None else counted(size, "byte")) + small(f"in {steps:,} steps", steps > 1),
        _text(release["allowed"])
        + small(f"Study: {_text(release['study_title'])} ({_text(release['study'])})", release["study"]),
    )
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _terms(terms: dict[str, str]) -> Iterator[str]:
    return (f"<dt>{name}</dt><dd>{value}</dd>" for name, value in terms.items())


def _lines(statement: Statement, releases: Iterable[Release], zone: str) -> Iterator[str]:
    yield from (START, '<html lang="en"><head><meta charset="utf-8">')
    yield """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f'{_STATEMENT}{html.escape(msgspec.json.encode(statement).decode())}">'
    yield f"<title>Record of releases from {html.escape(statement.node)}</title><style>"
    yield from files(__package__).joinpath("report.css").read_text().splitlines()
    yield "</style></head><body><h1>Record of releases</h1><dl>"
    top = {"Node": statement.node, "Filters": statement.filters, "Releases": f"{int(statement.releases):,}"}
    top |= {"Exported": statement.exported, "Time zone": zone} | ({"Gaps": statement.gaps} if statement.gaps else {})
    yield from _terms({name: _text(value) for name, value in top.items()})
    yield "</dl>"
    if statement.releases == "0":
        yield "<p><strong>The record has no release that matches these filters.</strong></p>"
    else:
        yield f"<table><thead><tr>{''.join(f'<th>{each}</th>' for each in _HEADINGS)}</tr></thead><tbody>"
        yield from map(_row, releases)
        yield "</tbody></table>"
    yield f"<footer><p>{_SCOPE}</p><p>A printout cannot be checked, so keep this file. To check it, run"
    yield "<code>syftnode audit --verify FILE --identity KEY</code> with the key from the node's owner.</p><dl>"
    chain = f"entry {statement.audit_entry} has the hash <code>{statement.audit_hash}</code>"
    yield from _terms({"Audit log": chain, "Node's key": f"<code>{statement.key}</code>"})
    yield "<dt>Signature</dt><dd>"


def write(
    file: IO[str], statement: Statement, releases: Iterable[Release], sign: Callable[[bytes], bytes], zone: str
) -> None:
    digest = hashlib.sha256()
    for line in _lines(statement, releases, zone):
        digest.update(f"{line}\n".encode())
        file.write(f"{line}\n")
    signature = sign(statement.message("report", digest.digest())).hex()
    file.write(f'<code id="signature">{signature}</code></dd></dl></footer></body></html>\n')


def verify(lines: Iterable[str]) -> Statement:
    digest, statement, signature = hashlib.sha256(), None, None
    for line in lines:
        if signature and line.strip():
            raise changed("something has been added after its signature")
        if not signature and (last := _LAST_LINE.fullmatch(line)):
            signature = last[1]
        elif not signature:
            digest.update(line.encode())
            if statement is None and line.startswith(_STATEMENT):
                content = html.unescape(line.removeprefix(_STATEMENT).rstrip().removesuffix('">'))
                try:
                    statement = msgspec.json.decode(content, type=Statement)
                except msgspec.DecodeError:
                    raise changed("what it says of itself has been changed") from None
    if not statement or not signature:
        raise changed(f"its signature is missing, or not where the node put it; {_RESAVED}")
    statement.check("report", digest.digest(), signature, f"its text has changed; {_RESAVED}")
    return statement

"""Tables that the reader can sort and filter."""

from collections.abc import Sequence
from html import escape
from numbers import Real
from typing import Any, NamedTuple

from markupsafe import Markup

from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.page import number


class Column(NamedTuple):
    title: str
    values: Sequence[Any] | Array
    unit: str = ""
    digits: int = 3
    links: Sequence[str | None] | None = None
    """For each row, a relative address that its cell leads to."""


def table(columns: Sequence[Column], flagged: Sequence[bool] | Array | None = None) -> Markup:
    """A table in which the `flagged` rows are tinted."""
    head = "".join(map(_heading, columns))
    rows = ["".join(cells) for cells in zip(*map(_cells, columns), strict=True)]
    body = "\n".join(
        f'<tr class="flagged">{row}' if flagged is not None and flagged[i] else f"<tr>{row}"
        for i, row in enumerate(rows)
    )
    return Markup(
        '<div data-widget="table"><div class="scroll">'
        f"<table><thead><tr>{head}<tbody>{body}</table></div></div>"
    )


def _alignment(column: Column) -> str:
    numeric = all(value is None or isinstance(value, Real) for value in column.values)
    return "" if numeric else ' class="text"'


def _heading(column: Column) -> str:
    unit = f"<small>{escape(column.unit)}</small>" if column.unit else ""
    return f"<th{_alignment(column)}><button>{escape(column.title)}{unit}</button>"


def _cells(column: Column) -> list[str]:
    texts = [escape(number(value, column.digits)) for value in column.values]
    if column.links is not None:
        texts = [
            f'<a href="{escape(link)}">{text}</a>' if link else text
            for text, link in zip(texts, column.links, strict=True)
        ]
    start = f"<td{_alignment(column)}>"
    return [start + text for text in texts]

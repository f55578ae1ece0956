"""What all reports share: the page, and the blocks that it is built from.

A block is `Markup`. Plain text that enters one is escaped, so users' names stay text.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from bids_petquant import __version__
from bids_petquant.core.errors import PetQuantError

_LOG = logging.getLogger(__name__)
EMPTY = Markup()
_FAILURE = Markup('<p class="failure">')


def number(value: Any, digits: int = 3) -> str:
    """A value to `digits` significant figures; text and whole numbers stay as they are.

    >>> number(0.04), number(12345.6), number(3e-7), number(float("nan")), number(7)
    ('0.0400', '12346', '3.00e-07', 'n/a', '7')
    """
    if not isinstance(value, float | np.floating):
        return "n/a" if value is None else str(value)
    if not math.isfinite(value):
        return "n/a"
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    power = int(scientific.partition("e")[2])
    return f"{value:.{max(digits - 1 - power, 0)}f}" if -5 < power < 7 else scientific


def count(n: int, noun: str) -> str:
    """A number of things.

    >>> count(1, "scan"), count(2, "scan")
    ('1 scan', '2 scans')
    """
    return f"{n} {noun}{'s' * (n != 1)}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Names as a phrase.

    >>> listed(["a"]), listed(["a", "b", "c"]), listed(["a", "b", "c", "d"], most=3)
    ('a', 'a, b and c', 'a, b and 2 more')
    """
    *first, last = (
        names if len(names) <= most else (*names[: most - 1], f"{len(names) - most + 1} more")
    )
    return f"{', '.join(first)} and {last}" if first else last


def millimetres(sizes: Iterable[float]) -> str:
    """Lengths along some axes.

    >>> millimetres([2.0, 2.0, 2.425001])
    '2 × 2 × 2.43 mm'
    """
    return " × ".join(f"{size:.3g}" for size in sizes) + " mm"


def unit(text: str) -> str:
    """A sidecar's unit as it is printed.

    >>> unit("mL/cm^3"), unit("umol/100g/min"), unit("unitless")
    ('mL/cm³', 'µmol/100 g/min', '')
    """
    return text.replace("^3", "³").replace("umol/100g", "µmol/100 g").replace("unitless", "")


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "assets" / name).read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    environment.globals.update(asset=_asset, version=__version__)
    return environment


def render(template: str, **context: Any) -> str:
    """The text of a page. Its template extends ``base.html.j2``, which needs a `title`."""
    return _environment().get_template(template).render(context)


def join(blocks: Iterable[str]) -> Markup:
    return EMPTY.join(blocks)


def widget(kind: str, data: Mapping[str, Any]) -> Markup:
    """A block that the page's script of this `kind` draws from `data`."""
    text = htmlsafe_json_dumps(data, separators=(",", ":"), allow_nan=False)
    block = '<div data-widget="{}"><script type="application/json">{}</script></div>'
    return Markup(block).format(kind, text)


def figure(title: str, caption: str, *contents: Markup) -> Markup:
    """Charts, images or tables under a heading, with a caption that says what to look for."""
    block = "<figure><h4>{}</h4>{}<figcaption>{}</figcaption></figure>"
    return Markup(block).format(title, join(contents), caption)


def notes(lines: Iterable[str], kind: Literal["info", "warning", "error"]) -> Markup:
    """A coloured list, or nothing if there are no lines."""
    items = join(Markup("<li>{}</li>").format(line) for line in lines)
    return Markup('<ul class="notes {}">{}</ul>').format(kind, items) if items else EMPTY


def facts(values: Mapping[str, Any]) -> Markup:
    """A strip of labelled values, without those that are None."""
    tile = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
    tiles = join(tile.format(key, number(v)) for key, v in values.items() if v is not None)
    return Markup('<dl class="facts">{}</dl>').format(tiles) if tiles else EMPTY


def guarded(what: str, draw: Callable[..., Markup], *args: Any, **keywords: Any) -> Markup:
    """What `draw` returns or, whatever it raises, a note that says why it is missing."""
    try:
        with np.errstate(all="ignore"):
            return draw(*args, **keywords)
    except Exception as error:
        reason = error if isinstance(error, PetQuantError) else f"{type(error).__name__}: {error}"
        _LOG.warning("%s could not be drawn in the report: %s", what, reason)
        _LOG.debug("Where it failed:", exc_info=True)
        return _FAILURE + Markup("{} could not be drawn: {}</p>").format(what, reason)


def failures_in(block: Markup) -> int:
    """The number of notes that `guarded` left in `block`."""
    return block.count(_FAILURE)

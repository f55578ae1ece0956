"""Rewrite the parts of the docs that come from the code: ``python docs/generate.py``."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

from bids_petquant.cli.parser import build_parser
from bids_petquant.core.anatomy import MERGED
from bids_petquant.core.models import MODELS
from bids_petquant.core.tracers import TRACERS


def table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(titles)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)


def options() -> str:
    def spelling(action: argparse.Action) -> str:
        value = f" {action.metavar}" + " ..." * (action.nargs == "+") if action.metavar else ""
        first, *aliases = action.option_strings or [""]
        return ", ".join(f"`{flag.strip()}`" for flag in (first + value, *aliases))

    sections = []
    for group in build_parser()._action_groups:
        if group.title != "options":
            rows = [(spelling(action), action.help or "") for action in group._group_actions]
            title = group.title or ""
            sections.append(
                f"## {title[0].upper()}{title[1:]}\n\n{table(('Option', 'Meaning'), rows)}"
            )
    return "\n\n".join(sections)


def tracers() -> str:
    titles = (
        "Tracer",
        "Reference region",
        "t* (min)",
        "k2' if nothing binds",
        "SUVR window (min)",
        "Shortest scan (min)",
    )
    rows = [
        (
            tracer.name + " (one-tissue)" * tracer.one_tissue,
            (tracer.reference or "none") + " (SUVR only)" * (tracer.models == ("STARE",)),
            f"{tracer.t_star:g}" if tracer.t_star else "from the data",
            f"{tracer.k2prime:g}" if tracer.k2prime else "",
            "{:g} to {:g}".format(*tracer.window) if tracer.window else "",
            f"{tracer.shortest:g}",
        )
        for tracer in TRACERS
    ]
    return table(titles, rows)


def anatomy() -> str:
    return ", ".join(f"`{name}`" for name in MERGED) + "."


def models() -> str:
    rows = [
        (m.label, f"`{m.function}`", m.input, ", ".join(f"`{o}`" for o in m.options), m.title)
        for m in MODELS.values()
    ]
    return table(("Model", "Function", "Input", "Options", "What it is"), rows)


def refreshed(text: str) -> str:
    """`text` with what stands between ``<!-- name -->`` and ``<!-- /name -->`` made anew."""
    for part in (options, tracers, anatomy, models):
        start, end = f"<!-- {part.__name__} -->", f"<!-- /{part.__name__} -->"
        if old := re.search(f"{start}.*{end}", text, re.DOTALL):
            text = text.replace(old.group(), f"{start}\n{part()}\n{end}")
    return text


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(refreshed(page.read_text()))

"""``group/group.html``, drawn from the files beside it."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from markupsafe import Markup

from bids_petquant.core.models import MODELS
from bids_petquant.dataset.writing import write_text
from bids_petquant.kinetics.fit import Array
from bids_petquant.reports import group_comparisons, group_figures
from bids_petquant.reports.group_figures import filled, fold
from bids_petquant.reports.group_files import Contents, Result, read_contents
from bids_petquant.reports.page import facts, figure, guarded, join, notes, render
from bids_petquant.reports.tables import Column, table


class Section(NamedTuple):
    title: str
    description: str
    parts: dict[str, Markup]
    """By their headings."""


def write_group_report(folder: Path) -> Path:
    """Write the report of the group results in `folder`, and return its path."""
    contents = read_contents(folder)
    (scans,) = contents.find("scans")
    html = render(
        "group.html.j2",
        title="Group report",
        overview=_overview(scans, contents),
        scans=guarded("The list of scans", _scans, scans),
        sections=[*_regional_sections(contents), *_map_sections(contents)],
        files=[(result.path.name, quote(result.path.name)) for result in contents.results],
    )
    write_text(path := folder / "group.html", html)
    return path


def _overview(scans: Result, contents: Contents) -> Markup:
    status = scans.text("status")
    summary = {
        "Participants": len(set(scans.text("participant_id"))),
        "Scans done": f"{np.sum(status == 'done')} of {len(status)}",
        "Failed": int(np.sum(status == "failed")),
        "Not run": int(np.sum(status == "not run")),
        "Flagged as outliers": int(np.sum(scans.text("flags") != "")),
        "With warnings": int(np.sum(scans.text("warnings") != "")),
    }
    return facts(summary) + notes(contents.warnings, "warning")


def _linked_scans(result: Result) -> Column:
    """The scans' names, each leading to its place in the participant's report."""
    names, links = result.text("scan"), []
    for subject, scan in zip(result.text("participant_id"), names, strict=True):
        exists = (result.path.parent.parent / f"{subject}.html").exists()
        links.append(f"../{quote(subject, safe='')}.html#{quote(scan)}" if exists else None)
    return Column("Scan", names, links=links)


def _urgent_first(columns: list[Column], urgency: Array) -> Markup:
    order = np.argsort(-urgency.astype(int), kind="stable")
    ordered = [
        column._replace(
            values=[column.values[row] for row in order],
            links=column.links and [column.links[row] for row in order],
        )
        for column in filled(columns)
    ]
    return table(ordered, flagged=urgency[order] > 0)


def _scans(scans: Result) -> Markup:
    status, flags = scans.text("status"), scans.text("flags")
    remarks = zip(scans.text("reason"), warnings := scans.text("warnings"), strict=True)
    columns = [
        _linked_scans(scans),
        Column("Tracer", scans.text("tracer")),
        Column("Status", status),
        Column("Models", scans.text("models")),
        Column("Motion", scans.numbers("motion"), "mm", 2),
        Column("Flags", flags),
        Column("Reasons and warnings", [" | ".join(filter(None, both)) for both in remarks]),
    ]
    caption = (
        "Scans that need a look come first; a flag leaves nothing out. A name leads to the scan's "
        "own report. Motion is the largest displacement between two frames."
    )
    urgency = 4 * (status != "done") + 2 * (flags != "") + (warnings != "")
    return figure("How each scan's run ended", caption, _urgent_first(columns, urgency))


def _rank(result: Result) -> tuple[str, str, str, int, int]:
    """By tracer and segmentation, then by model with its outcome first."""
    tracer, model, pvc, seg = result.kind
    measure = (*MODELS[model].maps, "CMRglc").index(result.fields["Parameter"])
    return tracer.casefold(), seg or "", pvc or "", list(MODELS).index(model), measure


def _regional_sections(contents: Contents) -> list[Section]:
    kinds = defaultdict(list)
    for wide in sorted(contents.find("wide"), key=_rank):
        kinds[wide.kind].append(wide)
    sections = []
    for outcome, *others in kinds.values():
        more = [fold(w.fields["Parameter"], *_parts(contents, w).values()) for w in others]
        more += [fold("Quality of each scan's fit", guarded("The fits", _fits, contents, outcome))]
        parts = _parts(contents, outcome) | {"More": join(more)}
        sections.append(Section(outcome.title, MODELS[outcome.fields["ModelName"]].title, parts))
    return sections


def _parts(contents: Contents, wide: Result) -> dict[str, Markup]:
    """The figures of one parameter of one kind of result, by their headings."""

    def models(agreement: Result, wide: Result) -> Markup:
        (yardstick,) = contents.find("wide", agreement.fields["Yardstick"])
        return group_comparisons.models(agreement, wide, yardstick)

    figures = {
        "summary": ("Regional values", group_figures.regional_values),
        "stats": ("Linear model", group_figures.linear_model),
        "retest": ("Sessions compared", group_comparisons.sessions),
        "agreement": ("Models compared", models),
    }
    return {
        heading: guarded(heading, draw, result, wide)
        for suffix, (heading, draw) in figures.items()
        for result in contents.find(suffix, wide.fields)
    }


def _fits(contents: Contents, wide: Result) -> Markup:
    (fits,) = contents.find("fits")
    keys = zip(("tracer", "model", "pvc", "seg"), wide.kind, strict=True)
    rows = np.all([fits.text(key) == (label or "") for key, label in keys], axis=0)
    columns = [
        Column("Regions with no fit", fits.counts("regions_unfitted")[rows]),
        Column("Misfit", fits.numbers("misfit")[rows], "%", 2),
        Column("k2′", fits.numbers("k2prime")[rows], "1/min"),
        Column("Level", fits.numbers("level")[rows]),
        Column("Flags", flags := fits.text("flags")[rows]),
        Column("Unusual settings", unusual := fits.text("settings_differ")[rows]),
    ]
    caption = (
        "Misfit is the median over regions of the residuals' size, in per cent of the curve. Level "
        f"is the scan's {wide.fields['Parameter']} over the median of the scans in its condition."
    )
    listed = _urgent_first([_linked_scans(wide), *columns], flags + unusual != "")
    return figure("Fits", caption, listed)


def _map_sections(contents: Contents) -> list[Section]:
    """The outcome's maps. Those of other parameters are left to an image viewer."""
    series = defaultdict(list)
    for result in sorted(contents.find("mimap") + contents.find("statmap"), key=_rank):
        if _rank(result)[-1] == 0:
            series[result.title, result.fields["Space"], result.fields["Denoised"]].append(result)
    parts: dict[str, dict[str, Markup]] = defaultdict(dict)
    for title, space, denoised in sorted(series, key=lambda key: key[1:]):
        from bids_petquant.reports.group_maps import voxel_maps  # as slow to import as numba

        maps = guarded("The maps", voxel_maps, series[title, space, denoised])
        parts[title][f"{space}, denoised" if denoised else space] = maps
    return [Section(f"{title} · maps", "", own) for title, own in parts.items()]

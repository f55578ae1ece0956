"""The group level: one graph from the scans' results to ``OUTPUT_DIR/group``."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bids_petquant.core.errors import MissingInputError
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.writing import writing


def run_group(settings: Settings, say: Callable[[str], None]) -> None:
    """Write the group's tables, statistics, maps and report, telling `say` of each warning."""
    folder = settings.output_dir / "group"
    if not settings.reports_only:
        for line in _compute(settings, folder):
            say(line)
    if settings.report or settings.reports_only:
        from bids_petquant.reports.group import write_group_report

        say(f"report: {write_group_report(folder)}")


def _compute(settings: Settings, folder: Path) -> list[str]:
    """Nothing is cached: which results there are can change between any two runs."""
    if not (settings.output_dir / "logs").is_dir():
        raise MissingInputError(
            "holds no results; run the participant level first", settings.output_dir
        )
    with writing(settings.work):
        settings.work.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="group-", dir=settings.work))
    try:
        return _run_graph(settings, scratch, folder)
    finally:
        if not any(scratch.glob("*/*_crash.txt")):
            shutil.rmtree(scratch, ignore_errors=True)
        if settings.work_dir is None:
            with suppress(OSError):
                settings.work.rmdir()


def _run_graph(settings: Settings, scratch: Path, folder: Path) -> list[str]:
    from bids_petquant.group import agreement, retest, statistics, tables
    from bids_petquant.interfaces.group import gather, publish_group, write_maps
    from bids_petquant.workflows.graph import Graph

    graph, stage = Graph("group", scratch), scratch / "stage"
    study = graph.add(gather, settings=settings)
    steps = {"tables": graph.add(tables.write_tables, "tables", study=study, stage=stage)}
    for name, function in {
        "linear_model": statistics.write_statistics,
        "test_retest": retest.write_retest,
        "model_agreement": agreement.write_agreement,
        "maps": write_maps,
    }.items():
        steps[name] = graph.add(function, name, study=study, settings=settings, stage=stage)
    graph.add(publish_group, study=study, stage=stage, folder=folder, **steps)
    graph.run()
    return graph.result("publish_group")

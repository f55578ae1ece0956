"""The steps of the group level that call on several of its modules."""

from pathlib import Path

from bids_petquant.core.settings import Settings
from bids_petquant.group.agreement import plan_comparisons
from bids_petquant.group.folder import publish
from bids_petquant.group.map_series import find_maps
from bids_petquant.group.retest import plan_pairs
from bids_petquant.group.statistics import plan_tests, read_request
from bids_petquant.group.study import Study, read_study


def gather(settings: Settings) -> Study:
    """Read the results, and refuse what cannot be done with them before any work starts."""
    study = read_study(settings)
    for plan in (plan_tests, plan_pairs, plan_comparisons):
        plan(study, settings)
    return study


def write_maps(study: Study, settings: Settings, stage: Path) -> list[str]:
    """Write the group's maps to `stage`, and return warnings."""
    found, warnings = find_maps(study, settings)
    for series, files in found.items():
        from bids_petquant.group.maps import summarise  # a study without maps is spared numba

        warnings += summarise(series, files, read_request(study, settings), settings, stage)
    return warnings


def publish_group(study: Study, stage: Path, folder: Path, **warned: list[str]) -> list[str]:
    """Move the staged files into `folder`, and return the lines to tell the user."""
    warnings = [*study.warnings, *(line for step in sorted(warned) for line in warned[step])]
    publish(stage, folder, warnings)
    return [*(f"warning: {line}" for line in warnings), f"{study.summary}; results in {folder}"]

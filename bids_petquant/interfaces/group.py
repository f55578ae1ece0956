"""The first and last steps of the group level."""

from pathlib import Path

from bids_petquant.core.settings import Settings
from bids_petquant.group.agreement import plan_comparisons
from bids_petquant.group.folder import publish
from bids_petquant.group.retest import plan_pairs
from bids_petquant.group.statistics import plan_tests
from bids_petquant.group.study import Study, read_study


def gather(settings: Settings) -> Study:
    """Read the results, and refuse what cannot be done with them before any work starts."""
    study = read_study(settings)
    for plan in (plan_tests, plan_pairs, plan_comparisons):
        plan(study, settings)
    return study


def publish_group(study: Study, stage: Path, folder: Path, **warned: list[str]) -> list[str]:
    """Move the staged files into `folder`, and return the lines to tell the user."""
    warnings = [*study.warnings, *(line for step in sorted(warned) for line in warned[step])]
    publish(stage, folder, warnings)
    return [*(f"warning: {line}" for line in warnings), f"{study.summary}; results in {folder}"]

"""Raw scans with their sidecars read, and the runs that belong to one injection."""

import re
from dataclasses import dataclass
from itertools import groupby

from bids_petquant.core.errors import UsageError
from bids_petquant.core.settings import ScanSettings, Settings
from bids_petquant.core.tracers import Tracer, find_tracer
from bids_petquant.dataset.acquisition import Acquisition, clock_time, optional, read_acquisition
from bids_petquant.dataset.layout import RawScan, check_name
from bids_petquant.dataset.names import Metadata, format_entities, read_metadata
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.timing import DAY, TOLERANCE
from bids_petquant.planning.config import settings_for

_SAME_INJECTION = 300  # seconds by which two runs' clocks may disagree about it
_UNCORRECTED = re.compile(r"none|no|false|nac|not applied|uncorrected|no attenuation correction.*")


@dataclass
class Run:
    """One raw scan. What could not be read is None, and the reason is among the problems."""

    raw: RawScan
    settings: ScanSettings
    problems: Problems
    metadata: Metadata | None = None
    tracer: Tracer | None = None
    acquisition: Acquisition | None = None


def read_run(settings: Settings, raw: RawScan) -> Run:
    root = settings.bids_dir
    run = Run(raw, settings_for(settings, raw.entities, None), Problems())
    if not settings.skip_bids_validation:
        with run.problems.collect():
            check_name(root, raw)
    with run.problems.collect():
        metadata = read_metadata(root, raw.path, run.settings.sidecar)
        if not metadata.files and not run.settings.sidecar:
            run.problems.error("is missing; every PET image needs a sidecar", metadata.own)
            return run
        if name := metadata.fields.get("TracerName"):
            run.tracer = find_tracer(str(name))
            run.settings = settings_for(settings, raw.entities, run.tracer.name)
        run.metadata = metadata._replace(fields=metadata.fields | run.settings.sidecar)
        end_times = run.settings.frame_duration_holds_end_times
        run.acquisition = read_acquisition(run.metadata, end_times, run.problems)
        _check_sidecar(run, run.metadata)
    return run


def _check_sidecar(run: Run, metadata: Metadata) -> None:
    remedy = "cannot be quantified; choose another reconstruction with --rec-label"
    if run.raw.entities.get("rec", "").casefold().startswith("nac"):
        run.problems.error(f"an image with no attenuation correction {remedy}", run.raw.path, "rec")
    elif _UNCORRECTED.fullmatch(str(metadata.fields.get("AttenuationCorrection", "")).casefold()):
        field = "AttenuationCorrection"
        run.problems.error(f"there was none, so this image {remedy}", metadata.origin(field), field)
    began = optional(metadata, "ScanStart")
    if run.acquisition and began is not None and began - run.acquisition.start[0] > 60:
        run.problems.warn(
            f"ScanStart ({began:g} s) is after the first FrameTimesStart; the frames are taken "
            "to count from TimeZero, as BIDS says, so correct them if they count from ScanStart"
        )


def by_injection(runs: list[Run]) -> list[list[Run]]:
    """Group the runs that continue one another; each group is in order of time."""

    def series(run: Run) -> str:
        return format_entities({**run.raw.entities, "run": None})

    groups: list[list[Run]] = []
    for _, alike in groupby(sorted(runs, key=series), series):
        chains: list[list[Run]] = []
        for run in sorted(alike, key=_first_frame):
            if chain := next((chain for chain in chains if _continues(chain[-1], run)), None):
                chain.append(run)
            else:
                chains.append([run])
        unread = [chain[0].raw.name for chain in chains if not chain[0].acquisition]
        for chain in chains:
            if unread and chain[0].acquisition:
                chain[0].problems.warn(f"if {unread[0]} is of this injection, the fits lack it")
            # Single frames make no curve, and each has a use of its own.
            static = all(not run.acquisition or len(run.acquisition.start) == 1 for run in chain)
            groups += [[run] for run in chain] if static else [chain]
    for first, *later in groups:
        if differing := {name for run in later for name in _differences(first, run)}:
            first.problems.add(
                UsageError(
                    f"{', '.join(sorted(differing))} differs between runs that are joined; set it "
                    "in a [scan] section without run-, counting frames across the runs"
                )
            )
    return groups


def _differences(one: Run, other: Run) -> set[str]:
    """The settings that differ, beyond the corrections that each run's sidecar may need."""
    names = set(ScanSettings.model_fields) - {"sidecar", "frame_duration_holds_end_times"}
    return {name for name in names if getattr(one.settings, name) != getattr(other.settings, name)}


def _first_frame(run: Run) -> float:
    return float(run.acquisition.since_injection[0]) if run.acquisition else 0.0


def _continues(earlier: Run, later: Run) -> bool:
    one, other = earlier.acquisition, later.acquisition
    if not (one and other and earlier.metadata and later.metadata):
        return False
    ended = one.since_injection[-1] + one.duration[-1]
    if earlier.tracer != later.tracer or other.since_injection[0] < ended - TOLERANCE:
        return False
    first, second = clock_time(earlier.metadata), clock_time(later.metadata)
    if first is not None and second is not None:
        apart = (first + one.injection - second - other.injection) % DAY
        if min(apart, DAY - apart) <= _SAME_INJECTION:
            return True
    # Where TimeZero was blanked or copied, the dose still tells one injection from another.
    doses = {optional(m, "InjectedRadioactivity") for m in (earlier.metadata, later.metadata)}
    return len(doses) == 1 and (first is None or first == second or second is None)

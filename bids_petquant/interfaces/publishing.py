"""The last step of a scan: its staged files become outputs, or its failure is recorded."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bids_petquant.core.errors import ExitCode, PetQuantError
from bids_petquant.core.models import MODELS
from bids_petquant.dataset import replacing
from bids_petquant.dataset.records import DATA, Part, Record
from bids_petquant.interfaces.step import Outcome


@dataclass(frozen=True)
class Result:
    """How a scan ended."""

    record: Record
    exit_code: ExitCode = ExitCode.OK
    reused: bool = False
    outdated: tuple[str, ...] = ()
    """Earlier models whose results were removed, since what they rested on has changed."""


@dataclass
class Group:
    """The nodes whose files make one `Part`."""

    keys: dict[str, str]
    nodes: list[str] = field(default_factory=list)
    optional: bool = False


def fail(output_dir: Path, record: Record, errors: list[PetQuantError]) -> Result:
    """Record a failure, if even that can be written."""
    messages = list(dict.fromkeys(map(str, errors)))
    record = record.model_copy(update={"errors": messages, "status": "failed"})
    with suppress(PetQuantError):
        replacing.record_failure(output_dir, record)
    return Result(record, errors[0].exit_code)


def publish(output_dir: Path, blank: str, groups: dict[str, Group], **outcomes: Outcome) -> Result:
    """`blank` is the scan's `Record` as JSON, with what was known when it was planned."""
    record = Record.model_validate_json(blank)
    failed = {
        name: error
        for name, group in groups.items()
        for node in reversed(group.nodes)
        if (error := outcomes[node].error)
    }
    models = [name for name in groups if name in MODELS]
    fitted = [name for name in models if name not in failed]
    fatal = [name for name in models if name in failed and not (fitted and groups[name].optional)]
    if fatal or DATA in failed:
        return fail(output_dir, record, [failed[name] for name in fatal or [DATA]])
    needed = {DATA, *fitted}
    for name, group in groups.items():
        if name not in MODELS and any(group.keys.items() <= groups[m].keys.items() for m in fitted):
            needed.add(name)
    parts: dict[str, Part] = {}
    staged: dict[str, Path] = {}
    for name, group in groups.items():
        if name in needed:
            files = [file for node in group.nodes for file in outcomes[node].files]
            staged |= {file.name: file for file in files}
            warnings = [*record.parts.get(name, Part(keys={})).warnings]
            warnings += [line for node in group.nodes for line in outcomes[node].warnings]
            names = [file.name for file in files]
            parts[name] = Part(
                keys=group.keys,
                view=record.view,
                files=names,
                warnings=list(dict.fromkeys(warnings)),
            )
    late = {name: failed[name] for name in models if name in failed}
    update = {"parts": parts, "skipped": record.skipped | {n: str(e) for n, e in late.items()}}
    if any(error.exit_code in (ExitCode.FAILED, ExitCode.CANNOT_WRITE) for error in late.values()):
        update["fingerprint"] = ""  # the cause may pass, so the next run tries again
    record, outdated = replacing.publish(output_dir, record.model_copy(update=update), staged)
    return Result(record, outdated=tuple(outdated))

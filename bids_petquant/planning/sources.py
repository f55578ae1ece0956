"""Choosing the files that a scan's curves and labels come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_petquant.core.errors import DataError, MissingInputError, UsageError
from bids_petquant.core.settings import ScanSettings, Settings
from bids_petquant.dataset.acquisition import Acquisition, read_acquisition
from bids_petquant.dataset.atlas import AtlasFiles, default_atlas_files
from bids_petquant.dataset.curve_tables import CurveTable, read_curve_table, read_volumes
from bids_petquant.dataset.derivatives import File, SubjectFiles
from bids_petquant.dataset.images import read_header
from bids_petquant.dataset.labels import distinct
from bids_petquant.dataset.layout import Filter, matches
from bids_petquant.dataset.names import NIFTI, Entities, Metadata, inherited, parse_name, sibling
from bids_petquant.dataset.problems import Problems
from bids_petquant.planning.plan import Labels, Pet
from bids_petquant.planning.runs import Run

# What a derivative's own sidecar may say differently from the raw one.
_RESTATED = ("Units", "ImageDecayCorrected", "ImageDecayCorrectionTime")
_FROM_INJECTION = 300  # seconds
_TIMING = {"FrameTimesStart", "FrameDuration"}


@dataclass(frozen=True)
class Context:
    """What every scan of one participant is planned from."""

    settings: Settings
    filters: Mapping[str, Filter]
    raw: SubjectFiles
    derived: SubjectFiles
    injections: list[list[Run]]
    atlas_faults: Problems
    """Shared by all participants, so that a download that fails is tried once."""

    def others(self, runs: list[Run]) -> list[Entities]:
        """The participant's scans that begin with another injection than that of `runs`."""

        def injection(run: Run) -> Entities:
            return {k: label for k, label in run.raw.entities.items() if k not in ("rec", "acq")}

        return [
            run.raw.entities
            for run, *_ in self.injections
            if run.acquisition
            and run.acquisition.since_injection[0] < _FROM_INJECTION
            and injection(run) not in map(injection, runs)
        ]

    def default_atlas(self) -> AtlasFiles:
        if not self.atlas_faults.errors:
            with self.atlas_faults.collect():
                return default_atlas_files()
        raise self.atlas_faults.errors[0]

    def filtered(self, kind: str, files: Iterable[File]) -> list[File]:
        return [file for file in files if matches(file.entities, self.filters[kind])]


def only(files: list[File], what: str, remedy: str) -> File | None:
    """The one file that there is, if any."""
    if len(files) > 1:
        names = ", ".join(file.path.name for file in files[:4])
        raise UsageError(f"there are {len(files)} {what} ({names}); {remedy}", files[0].path.parent)
    return files[0] if files else None


def seg_of(entities: Entities) -> str | None:
    return entities.get("seg") or entities.get("atlas")


def curve_tables(context: Context, run: Run) -> list[File]:
    """The run's tables of regional curves, in every variant."""
    found = context.derived.where(model=None, label=None, ref=None)
    tables = context.filtered("tacs", found.of_scan(run.raw.entities, "tacs", ".tsv"))
    tables = [f for f in tables if f.entities.get("desc") != "highbinding"]
    return [f for f in tables if run.settings.seg in (None, seg_of(f.entities))]


def preprocessed_images(context: Context, run: Run) -> list[File]:
    """The run's preprocessed images, in the T1w's space or else in the PET's."""
    for space in ("T1w", None):
        found = context.derived.where(desc="preproc", space=space)
        if images := found.of_scan(run.raw.entities, "pet"):
            return images
    return []


def label_image(context: Context, entities: Entities, settings: ScanSettings) -> File | None:
    """The label image that the derivatives have for a scan.

    One that names no segmentation counts only if it is the last resort and has a table, and never
    as a bare ``anat/*_dseg``, which holds tissue classes.
    """
    derived = context.derived.where(model=None)
    found = derived.where(space=None).for_scan(entities, "dseg")
    found += derived.where(space="T1w").for_scan(entities, "dseg")
    for space in (None, "T1w"):
        named = [
            f
            for f in derived.where(space=space).files
            if seg_of(f.entities) or "desc" in f.entities
        ]
        found += SubjectFiles(named).anatomy(entities, "dseg")
    found = context.filtered("dseg", found)
    if settings.seg:
        found = [f for f in found if settings.seg in (seg_of(f.entities), f.entities.get("desc"))]
    found = [f for f in found if seg_of(f.entities)] or [f for f in found if label_table(f)]
    if len({(f.root, seg_of(f.entities), f.entities.get("desc")) for f in found}) == 1:
        # One segmentation in several places: take the copy made for this scan.
        nearest = [f for f in found if not f.anatomical and "space" not in f.entities] or found
        found = [f for f in nearest if len(f.entities) == max(len(g.entities) for g in nearest)]
    return only(found, "label images", "choose one with --seg or --bids-filter-file")


def label_table(image: File) -> Path | None:
    """The table beside a label image, or the one that it inherits."""
    tables = inherited(image.root, image.path, ".tsv")
    return tables[-1] if tables else None


def restated(run: Run, own: Metadata, problems: Problems) -> Acquisition | None:
    """The run's acquisition, with the units and decay state that a derivative states."""
    if not (run.metadata and run.acquisition):
        return None
    changed = {key: own.fields[key] for key in _RESTATED if own.fields.get(key) is not None}
    # A derivative that repeats a faulty raw field is corrected with it.
    changed = {key: value for key, value in changed.items() if key not in run.settings.sidecar}
    origins = run.metadata.origins | {key: own.origin(key) for key in changed}
    metadata = run.metadata._replace(fields=run.metadata.fields | changed, origins=origins)
    return read_acquisition(metadata, run.settings.frame_duration_holds_end_times, problems)


def plan_tables(
    context: Context, runs: list[Run], files: list[File], problems: Problems
) -> tuple[Pet, Labels] | None:
    """The curves of `files`, one for each run, with PETPrep's reference curves beside them."""
    tables = []
    for run, file in zip(runs, files, strict=True):
        beside = [
            other
            for other in context.derived.where(
                file.root, seg=None, pvc=file.entities.get("pvc")
            ).of_scan(run.raw.entities, "tacs", ".tsv")
            if {"label", "ref"} & set(other.entities)
        ]
        parts = [_read_table(run, part, problems) for part in (file, *beside)]
        if table := parts[0]:
            for part in parts[1:]:
                if part and part.acquisition == table.acquisition:
                    values = np.concatenate([table.values, part.values])
                    table = replace(table, names=table.names + part.names, values=values)
            tables.append(table)
    if len(tables) < len(runs):
        return None
    tables = [_in_order_of(tables[0], t, f.path) for t, f in zip(tables, files, strict=True)]
    seg = seg_of(files[0].entities)
    morph = context.derived.where(files[0].root, seg=seg).anatomy(
        runs[0].raw.entities, "morph", ".tsv"
    )
    volumes = read_volumes(morph[0].path) if morph else {}
    pet = Pet(
        tuple(file.path for file in files),
        tuple(table.acquisition for table in tables),
        tuple(tables),
        preprocessed=True,
    )
    return pet, Labels(seg, distinct(dict(enumerate(tables[0].names, 1))), volumes=volumes)


def _read_table(run: Run, file: File, problems: Problems) -> CurveTable | None:
    with problems.collect(file.path):
        own = file.metadata()
        if acquisition := restated(run, own, problems):
            settings = run.settings
            retimed = settings.frame_duration_holds_end_times or _TIMING & set(settings.sidecar)
            return read_curve_table(file.path, own, acquisition, bool(retimed))
    return None


def _in_order_of(first: CurveTable, table: CurveTable, path: Path) -> CurveTable:
    if sorted(table.names) != sorted(first.names):
        raise DataError("the runs of one injection must have the same regions", path)
    places = np.argsort(np.argsort(first.names, kind="stable"))
    return replace(table, values=table.values[np.argsort(table.names, kind="stable")][places])


def plan_images(
    context: Context, runs: list[Run], files: list[File] | None, problems: Problems
) -> Pet | None:
    """The preprocessed `files`, one for each run, or else the raw images."""
    paths = [file.path for file in files] if files else [run.raw.path for run in runs]
    acquisitions = []
    for index, (run, path) in enumerate(zip(runs, paths, strict=True)):
        with problems.collect(path):
            own = files[index].metadata() if files else None
            acquisition = restated(run, own, problems) if own else run.acquisition
            if parse_name(path).extension not in NIFTI:
                raise MissingInputError(
                    "the image is missing; add it, or fit a table of curves with --derivatives "
                    "and --regions-only",
                    sibling(path, ".nii.gz"),
                )
            stored = read_header(path).n_frames
            listed = run.metadata.fields.get("FrameTimesStart") if run.metadata else None
            count = (
                len(acquisition.start) if acquisition else isinstance(listed, list) and len(listed)
            )
            if run.metadata and count and count != stored:
                raise DataError(
                    f"lists {count} frames, and {path.name} has {stored}; give one start and one "
                    "duration for each",
                    run.metadata.origin("FrameTimesStart"),
                    "FrameTimesStart",
                )
            acquisitions += [acquisition] if acquisition else []
    if len(acquisitions) < len(runs):
        return None
    if not files:
        return Pet(tuple(paths), tuple(acquisitions))
    space = files[0].entities.get("space")
    masks = context.derived.where(files[0].root, desc="brain", space=space)
    mask = next((file.path for file in masks.of_scan(runs[0].raw.entities, "mask")), None)
    return Pet(tuple(paths), tuple(acquisitions), space=space, preprocessed=True, brain_mask=mask)

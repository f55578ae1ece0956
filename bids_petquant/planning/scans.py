"""From the settings to a plan for every scan, or to all the reasons why it has none."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from bids_petquant.core.errors import MissingInputError, NothingMatchedError, UsageError
from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.core.tracers import Tracer
from bids_petquant.dataset.derivatives import File, SubjectFiles
from bids_petquant.dataset.layout import check_description, index_scans, read_filters, select_scans
from bids_petquant.dataset.names import parse_entities
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.timeline import build_timeline
from bids_petquant.kinetics.checks import check_arrival
from bids_petquant.kinetics.frames import Frames
from bids_petquant.planning import inputs, models, sources
from bids_petquant.planning.anatomy import plan_alignment, plan_labels
from bids_petquant.planning.config import check_sections
from bids_petquant.planning.curve_checks import brain_curve, check_curve, table_curves
from bids_petquant.planning.plan import Anatomy, Job, Labels, Pet, Plan, Scan
from bids_petquant.planning.runs import Run, by_injection, read_run
from bids_petquant.planning.sources import Context


def plan_scans(settings: Settings) -> list[Scan]:
    """Every scan that the settings select. Only headers, sidecars and tables are read."""
    root = settings.bids_dir
    check_description(root, strict=not settings.skip_bids_validation)
    for folder in (*settings.derivatives.values(), settings.fs_subjects_dir):
        if folder and not folder.is_dir():
            raise MissingInputError("no such folder; check the path", folder)
    filters = read_filters(settings)
    subjects = [label for label in filters["pet"].get("sub", ()) if label]
    indexed = index_scans(root, () if "*" in subjects else subjects)
    runs = [read_run(settings, raw) for raw in select_scans(settings, indexed, filters["pet"])]
    everything = len(runs) == len(indexed)
    tracers = {run.tracer.name if run.tracer and everything else None for run in runs}
    check_sections(settings, indexed, tracers)
    scans: list[Scan] = []
    for subject, theirs in groupby(runs, lambda run: run.raw.entities.get("sub", "")):
        raw = SubjectFiles.index([root], subject)
        derived = SubjectFiles.index(list(settings.derivatives.values()), subject)
        for injection in by_injection(list(theirs)):
            scans += _variants(Context(settings, filters, raw, derived), injection)
    if not scans:
        raise NothingMatchedError("no derivative has a pvc- label that --pvc-label names", root)
    return _told_apart(scans)


def _told_apart(scans: list[Scan]) -> list[Scan]:
    """Joined runs lose their number, unless two injections would then share a name."""
    names = [scan.name for scan in scans]
    for scan in scans:
        if len(scan.raw_scans) > 1 and names.count(scan.name) > 1:
            scan.entities["run"] = parse_entities(scan.raw_scans[0]).get("run", "0")
    return sorted(scans, key=lambda scan: scan.name)


def _variants(context: Context, runs: list[Run]) -> Iterator[Scan]:
    """A scan for each ``pvc-`` variant that the derivatives have of one injection."""
    first = runs[0]
    entities = {k: v for k, v in first.raw.entities.items() if k != "run" or len(runs) == 1}
    image, found = None, Problems()
    with found.collect():
        if not first.settings.atlas:
            image = sources.label_image(context, first.raw.entities, first.settings)
    tables = first.settings.regions_only and not (image and _wants_image(first))
    tables = tables and not first.settings.atlas
    files = [sources.curve_tables(context, run) if tables else [] for run in runs]
    tables = all(files)
    on_raw = image and not image.anatomical and "space" not in image.entities
    if not tables:
        files = [[] if on_raw else sources.preprocessed_images(context, run) for run in runs]
    labels = dict.fromkeys(file.entities.get("pvc") for file in files[0]) if all(files) else [None]
    for pvc in labels:
        if context.settings.pvc_label and pvc not in context.settings.pvc_label:
            continue
        scan = Scan(
            entities | ({"pvc": pvc} if pvc else {}),
            [run.raw.name for run in runs],
            tracer=first.tracer.name if first.tracer else None,
        )
        for problems in [run.problems for run in runs] + ([] if tables else [found]):
            scan.problems.extend(problems)
        chosen = [[file for file in theirs if file.entities.get("pvc") == pvc] for theirs in files]
        with scan.problems.collect(first.raw.path):
            data = _plan_data(
                context, runs, chosen, tables, image, bool(found.errors), scan.problems
            )
            if first.tracer:
                scan.plan = _plan_models(context, runs, first.tracer, *data, scan.problems)
        yield scan


def _wants_image(run: Run) -> bool:
    """Whether a table of curves would not be enough."""
    settings = run.settings
    labels = settings.models or (run.tracer.models if run.tracer else ())
    stare = "STARE" in labels and settings.psf_fwhm
    return any(
        (stare, settings.pvc, settings.ref_mask, settings.ref_erosion, settings.k2prime == "paper")
    )


def _plan_data(
    context: Context,
    runs: list[Run],
    candidates: list[list[File]],
    tables: bool,
    image: File | None,
    ambiguous: bool,
    problems: Problems,
) -> tuple[Pet | None, Labels | None, Anatomy]:
    """The measurements and their labels, as far as they can be read."""
    settings, entities = runs[0].settings, runs[0].raw.entities
    what = "tables of curves" if tables else "preprocessed images"
    remedy = "choose one with --seg, --derivatives or --bids-filter-file"
    files = [file for theirs in candidates if (file := sources.only(theirs, what, remedy))]
    pet, labels, anatomy = None, None, Anatomy()
    if tables:
        if len(files) < len(runs):
            raise MissingInputError("one of this injection's runs has no such table", files[0].path)
        with problems.collect():
            pet, labels = sources.plan_tables(context, runs, files, problems) or (None, None)
    else:
        pet = sources.plan_images(
            context, runs, files if len(files) == len(runs) else None, problems
        )
        with problems.collect():
            if not ambiguous:
                labels, anatomy = plan_labels(context, entities, settings, image)
            if pet and labels:
                anatomy = plan_alignment(context, entities, settings, pet, labels, anatomy)
    if settings.pvc and (tables or any("pvc" in file.entities for file in files)):
        problems.add(UsageError("--pvc needs an image that is not corrected yet, and its labels"))
    elif settings.pvc and not settings.psf_fwhm:
        problems.add(UsageError("--pvc needs the images' resolution; give --psf-fwhm in mm"))
    return pet and replace(pet, exclude=settings.exclude_frames or ()), labels, anatomy


def _plan_models(
    context: Context,
    runs: list[Run],
    tracer: Tracer,
    pet: Pet | None,
    labels: Labels | None,
    anatomy: Anatomy,
    problems: Problems,
) -> Plan | None:
    """The plan. A default model that cannot run is skipped, as long as another can."""
    run, root = runs[0], context.settings.bids_dir
    settings = run.settings
    sidecar = run.metadata.origin("FrameTimesStart") if run.metadata else None
    frames, typical = _frames(runs, pet, problems)
    has_blood = any(inputs.blood_files(context, run) for run in runs)
    wanted = settings.models or models.default_models(settings, tracer, frames, has_blood)
    wanted = tuple(dict.fromkeys(wanted))
    faults = {kind: Problems() for kind in (MODELS[label].input for label in wanted)}
    planners: dict[str, Any] = {
        "reference": lambda found: inputs.plan_reference(context, run, tracer, pet, labels),
        "plasma": lambda found: inputs.plan_blood(context, runs, tracer, frames, found),
        "vessels": lambda found: inputs.plan_stare(run, tracer, pet, labels, found),
        "dose": lambda found: inputs.plan_dose(root, run, found),
    }
    given = {}
    for kind, found in faults.items():
        with found.collect():
            given[kind] = planners[kind](found)
    jobs, stopped = [], {}
    whole_curve = [label for label in wanted if MODELS[label].frames != "window"]
    for label in wanted:
        model, found = MODELS[label], Problems()
        found.extend(faults[model.input])
        with found.collect(sidecar):
            if frames is not None and label in whole_curve:
                models.check_dynamic(frames, whole_curve)
                if typical is not None:
                    check_arrival(frames, typical)
        with found.collect():
            if frames is not None and not found.errors:
                jobs.append(_job(label, context, run, tracer, frames, problems))
        if found.errors:
            stopped[label] = found
    if settings.models or len(stopped) == len(wanted):
        for found in stopped.values():
            problems.extend(found)
    if problems.errors or not (pet and labels):
        return None
    used = {MODELS[job.label].input for job in jobs}
    given = {kind: value for kind, value in given.items() if kind in used}
    files = (*pet.files, labels.image, anatomy.t1w, anatomy.atlas and anatomy.atlas.labels)
    return Plan(
        settings,
        tracer.name,
        pet,
        labels,
        anatomy,
        tuple(jobs),
        {label: "; ".join(map(str, found.errors)) for label, found in stopped.items()},
        given.get("reference"),
        tracer.k2prime,
        given.get("plasma"),
        given.get("vessels"),
        given.get("dose"),
        tuple(file for file in files if file),
    )


def _job(
    label: str, context: Context, run: Run, tracer: Tracer, frames: Frames, problems: Problems
) -> Job:
    model, settings = MODELS[label], run.settings
    metabolic = model.outcome == "Ki" and model.input != "reference"
    return Job(
        label,
        models.model_settings(model, settings, tracer, frames),
        optional=not settings.models,
        glucose=inputs.plan_glucose(context.settings.bids_dir, run, tracer, problems)
        if metabolic
        else None,
        # The slope of a graphical plot rests on the last few frames alone.
        stop_at_step=settings.exclude_frames is None and model.frames == "late",
    )


def _frames(runs: list[Run], pet: Pet | None, problems: Problems) -> tuple[Frames | None, Any]:
    """The scan's frames and, if its curves are in tables, their typical shape, checked."""
    acquisitions = pet.acquisitions if pet else [run.acquisition for run in runs if run.acquisition]
    if len(acquisitions) < len(runs):
        return None, None
    frames = None
    with problems.collect(pet.files[0] if pet else runs[0].raw.path):
        timeline = build_timeline(acquisitions, runs[0].settings.exclude_frames or ())
        frames = timeline.frames
        if pet and pet.tables:
            typical = brain_curve(pet.tables[0].names, table_curves(pet, timeline))
            for warning in check_curve(timeline, typical)[1]:
                problems.warn(warning)
            return frames, typical
    return frames, None

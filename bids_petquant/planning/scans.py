"""From the settings to a plan for every scan, or to all the reasons why it has none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from bids_petquant.core.errors import MissingInputError, NothingMatchedError, UsageError
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.derivatives import File, SubjectFiles
from bids_petquant.dataset.layout import check_description, index_scans, read_filters, select_scans
from bids_petquant.dataset.names import parse_entities
from bids_petquant.dataset.problems import Problems
from bids_petquant.planning import sources
from bids_petquant.planning.anatomy import plan_alignment, plan_labels
from bids_petquant.planning.config import check_sections
from bids_petquant.planning.jobs import plan_jobs
from bids_petquant.planning.plan import Anatomy, Labels, Pet, Scan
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
    indexed = index_scans(root, filters["pet"].get("sub", ()))
    runs = [read_run(settings, raw) for raw in select_scans(settings, indexed, filters["pet"])]
    everything = len(runs) == len(indexed)
    tracers = {run.tracer.name if run.tracer and everything else None for run in runs}
    check_sections(settings, indexed, tracers)
    scans: list[Scan] = []
    atlas_faults = Problems()
    for subject, theirs in groupby(runs, lambda run: run.raw.entities["sub"]):
        raw = SubjectFiles.index([root], subject)
        derived = SubjectFiles.index(list(settings.derivatives.values()), subject)
        injections = by_injection(list(theirs))
        for injection in injections:
            scans += _variants(
                Context(settings, filters, raw, derived, injections, atlas_faults), injection
            )
    if not scans:
        raise NothingMatchedError("no derivative has a pvc- label that --pvc-label names", root)
    # Joined runs lose their number, unless two injections would then share a name.
    counts = Counter(scan.name for scan in scans)
    for scan in scans:
        if len(scan.raw_scans) > 1 and counts[scan.name] > 1:
            scan.entities["run"] = parse_entities(scan.raw_scans[0]).get("run", "0")
    return sorted(scans, key=lambda scan: scan.name)


@dataclass(frozen=True)
class _Found:
    """What the derivatives have of one injection."""

    files: list[list[File]]
    """For each run: its tables of curves, its preprocessed images, or nothing."""
    tables: bool
    label_image: File | None
    label_problems: Problems


def _find(context: Context, runs: list[Run]) -> _Found:
    first, image, problems = runs[0], None, Problems()
    if not first.settings.atlas:
        with problems.collect():
            image = sources.label_image(context, first.raw.entities, first.settings)
        if first.settings.regions_only and not (image and _wants_image(first)):
            tables = [sources.curve_tables(context, run) for run in runs]
            if all(tables):
                return _Found(tables, True, None, Problems())
    on_raw = image and not image.anatomical and "space" not in image.entities
    images = [[] if on_raw else sources.preprocessed_images(context, run) for run in runs]
    return _Found(images if all(images) else [], False, image, problems)


def _wants_image(run: Run) -> bool:
    """Whether a table of curves would not be enough."""
    settings = run.settings
    labels = settings.models or (run.tracer.models if run.tracer else ())
    stare = "STARE" in labels and settings.psf_fwhm
    paper = settings.k2prime == "paper"
    return any((stare, paper, settings.pvc, settings.ref_mask, settings.ref_erosion))


def _variants(context: Context, runs: list[Run]) -> Iterator[Scan]:
    """A scan for each ``pvc-`` variant that the derivatives have of one injection."""
    first, found = runs[0], _find(context, runs)
    entities = {k: v for k, v in first.raw.entities.items() if k != "run" or len(runs) == 1}
    variants = [file.entities.get("pvc") for file in found.files[0]] if found.files else [None]
    for pvc in dict.fromkeys(variants):
        if context.settings.pvc_label and pvc not in context.settings.pvc_label:
            continue
        scan = Scan(
            entities | ({"pvc": pvc} if pvc else {}),
            [run.raw.name for run in runs],
            tracer=first.tracer.name if first.tracer else None,
        )
        for problems in (*(run.problems for run in runs), found.label_problems):
            scan.problems.extend(problems)
        files = [[f for f in theirs if f.entities.get("pvc") == pvc] for theirs in found.files]
        with scan.problems.collect():
            data = _plan_data(context, runs, replace(found, files=files), scan.problems)
            if first.tracer:
                scan.plan = plan_jobs(context, runs, first.tracer, *data, scan.problems)
        yield scan


def _plan_data(
    context: Context, runs: list[Run], found: _Found, problems: Problems
) -> tuple[Pet | None, Labels | None, Anatomy]:
    """The measurements and their labels, as far as they can be read."""
    settings, entities = runs[0].settings, runs[0].raw.entities
    what = "tables of curves" if found.tables else "preprocessed images"
    remedy = "choose one with --seg, --derivatives or --bids-filter-file"
    files = [file for theirs in found.files if (file := sources.only(theirs, what, remedy))]
    if len(files) < len(found.files):
        raise MissingInputError("another run of this injection has no such file", files[0].path)
    pet, labels, anatomy = None, None, Anatomy()
    with problems.collect():
        if found.tables:
            pet, labels = sources.plan_tables(context, runs, files, problems) or (None, None)
        else:
            pet = sources.plan_images(context, runs, files, problems)
            if not found.label_problems.errors:
                labels, anatomy = plan_labels(context, entities, settings, found.label_image)
            if pet and labels:
                anatomy = plan_alignment(context, entities, settings, pet, labels, anatomy)
    if settings.pvc and (found.tables or any("pvc" in file.entities for file in files)):
        problems.add(UsageError("--pvc needs an image that is not corrected yet, and its labels"))
    elif settings.pvc and not settings.psf_fwhm:
        problems.add(UsageError("--pvc needs the images' resolution; give --psf-fwhm in mm"))
    return pet and replace(pet, exclude=settings.exclude_frames or ()), labels, anatomy

"""Each kind of model's input: a reference region, arterial blood, the vessels or the dose."""

import math
from pathlib import Path

from bids_petquant.core.anatomy import ROTATING, STARE_REGIONS, members, resolve
from bids_petquant.core.errors import DataError, MissingInputError, PetQuantError, UsageError
from bids_petquant.core.settings import ScanSettings
from bids_petquant.core.tracers import TRACERS, Tracer
from bids_petquant.dataset.acquisition import Acquisition, optional
from bids_petquant.dataset.derivatives import File
from bids_petquant.dataset.images import read_header
from bids_petquant.dataset.names import Entities, Metadata, applies, format_entities
from bids_petquant.dataset.participants import Measurement, find_measurement
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.units import Kind, unit_factor
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.glucose import LUMPED_CONSTANT
from bids_petquant.planning.plan import Blood, Glucose, Labels, Pet, Reference, Stare
from bids_petquant.planning.runs import Run
from bids_petquant.planning.sources import Context, only

BLOOD_VOLUME = 0.05
_DOSE_PER_GRAM = (30, 5e6)  # Bq: from below a total-body scanner's lowest to above a mouse's
_LARGEST_DOSE = 1e10  # Bq


def plan_reference(
    context: Context, run: Run, tracer: Tracer, pet: Pet | None, labels: Labels | None
) -> Reference:
    settings, entities = run.settings, run.raw.entities
    needs_image = settings.ref_mask or settings.ref_erosion or settings.k2prime == "paper"
    if pet and pet.tables and needs_image:
        raise UsageError("--ref-mask, --ref-erosion and --k2prime paper need images, not curves")
    if settings.ref_mask:
        if settings.pvc:
            raise UsageError("--pvc corrects labels, not masks; use --ref-region for --ref-mask")
        return Reference((), _mask(settings.ref_mask, entities), settings.ref_erosion)
    regions = settings.ref_region or ((tracer.reference,) if tracer.reference else ())
    if not regions:
        raise UsageError(f"{tracer.name} has no usual reference region; give --ref-region")
    if labels:
        names = _names(labels)
        if (
            pet
            and len(regions) == 1
            and regions[0] not in names
            and not (pet.tables or settings.pvc)
        ):
            drawn = context.derived.where(desc="ref", space=pet.space)
            masks = drawn.for_scan(entities, "mask")
            masks += context.derived.where(desc="ref", space=None).anatomy(entities, "mask") * (
                pet.space == "T1w"
            )
            for mask in masks:
                if regions[0] in (mask.entities.get("label"), mask.entities.get("ref")):
                    return Reference(regions, _mask(mask.path, entities), settings.ref_erosion)
        resolve(regions, names, "--ref-region")
    return Reference(regions, None, settings.ref_erosion)


def _names(labels: Labels) -> list[str]:
    """The label names, with the white matter that an atlas is given when it is loaded."""
    added = ["Cerebral-White-Matter"] if labels.lies_on == "template" else []
    return [*labels.names.values(), *added]


def _mask(pattern: Path, entities: Entities) -> Path:
    text = str(pattern)
    for key in ("sub", "ses"):
        text = text.replace(f"{{{key}}}", entities.get(key, ""))
    read_header(Path(text))
    return Path(text)


def blood_files(context: Context, run: Run) -> list[File]:
    """A finished input function if the derivatives have one, or else the arterial recordings."""
    finished = context.derived.where(model=None).for_scan(run.raw.entities, "inputfunction", ".tsv")
    if file := only(finished, "input functions", "give --derivatives only one of them"):
        return [file]
    recordings = context.raw.for_scan(run.raw.entities, "blood", ".tsv")
    return [f for f in recordings if "venous" not in f.entities.get("recording", "").casefold()]


def plan_blood(
    context: Context, runs: list[Run], tracer: Tracer, frames: Frames | None, problems: Problems
) -> Blood | None:
    from bids_petquant.dataset.blood import PARENT, read_input_function, read_recording
    from bids_petquant.kinetics.blood import covered_frames
    from bids_petquant.kinetics.blood.recordings import merge
    from bids_petquant.kinetics.blood.shape import check_peak
    from bids_petquant.kinetics.input_function import InputFunction

    settings = runs[0].settings
    # A table that serves several runs is on the first one's clock.
    files = {file.path: (file, run) for run in reversed(runs) for file in blood_files(context, run)}
    if not files:
        raise MissingInputError(
            "there is no arterial *_blood.tsv for this scan; add one, or bloodstream's output "
            "with --derivatives",
            runs[0].raw.path.parent,
        )
    recordings, finished = [], None
    for _, (file, run) in sorted(files.items()):
        for other in context.others(runs):
            if applies(file.raw_entities, other):
                raise DataError(
                    f"would serve {format_entities(other)} too, which is another injection; give "
                    "it the entities of its own scan",
                    file.path,
                )
        # The tables are checked even if the scan's own clock could not be read.
        clock = run.acquisition or Acquisition((), (), 0.0, math.inf, 1.0, None)
        if file.suffix == "inputfunction":
            finished = read_input_function(file, clock, problems)
        elif recording := read_recording(file, clock, settings.blood_sidecar, problems):
            recordings.append(recording)
    if problems.errors:
        return None
    metabolites = settings.metabolites and tracer.metabolites
    fractions = [r.parent_fraction for r in recordings if r.parent_fraction is not None]
    if metabolites and not finished and not any((each < 1).any() for each in fractions):
        # Only for a tracer that may have none, and a model that was asked for, is that a doubt.
        if not (fractions or (settings.models and tracer not in TRACERS)):
            raise DataError(
                f"is missing, and {tracer.name} may have labelled metabolites; add it, or pass "
                "--no-metabolites if plasma holds only the parent",
                max(files),
                PARENT,
            )
        problems.warn("the blood tables show no metabolites, so all of plasma is taken as parent")
        metabolites = False
    ratio = settings.plasma_to_blood or tracer.plasma_to_blood
    bolus = _mode(runs[0].metadata) != "infusion"
    with problems.collect(max(files)):
        if not (measured := finished):
            plasma = merge(recordings, ratio).plasma
            with problems.collect(max(files), "time"):
                check_peak(plasma, bolus)
            measured = InputFunction(*plasma)
        if frames is not None:
            covered_frames(frames, measured)
    return Blood(
        tuple(sorted(files)),
        tuple(recordings),
        finished,
        metabolites,
        ratio,
        bolus,
        settings.delay,
    )


def _mode(metadata: Metadata | None) -> str:
    return str(metadata.fields.get("ModeOfAdministration", "") if metadata else "").casefold()


def plan_stare(
    run: Run, tracer: Tracer, pet: Pet | None, labels: Labels | None, problems: Problems
) -> Stare | None:
    settings = run.settings
    if run.metadata and "infusion" in _mode(run.metadata):
        problems.error(
            f"is {_mode(run.metadata)!r}, and STARE needs a bolus; use blood models, or SUVR",
            run.metadata.origin("ModeOfAdministration"),
            "ModeOfAdministration",
        )
    if settings.metabolites and tracer.metabolites:
        problems.add(
            UsageError(
                f"STARE needs a tracer with no labelled metabolites in blood; if {tracer.name} is "
                "one, and is trapped irreversibly, pass --no-metabolites"
            )
        )
    if pet and pet.tables:
        problems.add(UsageError("STARE finds vessels in the image, so it cannot run on curves"))
    elif not settings.psf_fwhm:
        problems.add(UsageError("STARE needs the images' resolution; give --psf-fwhm in mm"))
    regions = settings.stare_regions or STARE_REGIONS
    if labels:
        with problems.collect():
            if settings.stare_regions:
                resolve(regions, _names(labels), "--stare-regions")
            else:
                regions = tuple(name for name in regions if members(name, _names(labels)))
            if settings.stare_regions and len(set(regions)) not in ROTATING:
                raise UsageError(f"give --stare-regions {ROTATING[0]} to {ROTATING[-1]} regions")
    mask = None
    with problems.collect():
        mask = settings.vessel_mask and _mask(settings.vessel_mask, run.raw.entities)
    if problems.errors or not settings.psf_fwhm:
        return None
    return Stare(
        settings.psf_fwhm,
        # With too few of the paper's regions, the largest grey ones rotate.
        regions if settings.stare_regions or len(regions) > len(STARE_REGIONS) / 2 else (),
        settings.stare_variant,
        mask,
        fixed_blood_volume(settings),
        settings.plasma_to_blood or tracer.plasma_to_blood or 1.0,
        settings.blood_flow,
        settings.blood_sample,
        settings.random_seed,
    )


def fixed_blood_volume(settings: ScanSettings) -> float:
    return settings.vb if isinstance(settings.vb, float) else BLOOD_VOLUME


def plan_dose(root: Path, run: Run, problems: Problems) -> float | None:
    """Injected activity over body mass, in Bq/g."""
    if not (metadata := run.metadata):
        return None
    field = "InjectedRadioactivity"
    dose = _quantity(metadata, field, "activity", None, problems)
    if optional(metadata, field) is None:
        problems.error("is missing, and SUV needs it; add it", metadata.origin(field), field)
    mass = run.settings.body_weight or _quantity(metadata, "BodyWeight", "mass", "kg", problems)
    if not mass and (listed := find_measurement(root, run.raw.entities, "mass")):
        mass = listed.value
    if not mass:
        raise UsageError(
            "SUV needs the body weight; give --body-weight, or a weight column in participants.tsv"
        )
    if dose is None:
        return None
    if not _DOSE_PER_GRAM[0] <= dose / mass / 1000 <= _DOSE_PER_GRAM[1] or dose > _LARGEST_DOSE:
        raise DataError(
            f"{dose / 1e6:g} MBq cannot be the dose for {mass:g} kg; correct it or its unit",
            metadata.origin(field),
            field,
        )
    return dose / mass / 1000


def _quantity(
    metadata: Metadata, field: str, kind: Kind, default: str | None, problems: Problems
) -> float | None:
    if (value := optional(metadata, field)) is not None:
        with problems.collect(metadata.origin(field + "Units"), field + "Units"):
            return value * unit_factor(metadata.fields.get(field + "Units", default), kind)
    return None


def plan_glucose(root: Path, run: Run, tracer: Tracer, problems: Problems) -> Glucose | None:
    """What turns Ki into CMRglc, if this session has it."""
    settings = run.settings
    if not (tracer.glucose or settings.lumped_constant):
        return None
    found = Measurement(settings.glucose, "--glucose") if settings.glucose else None
    try:
        found = found or find_measurement(root, run.raw.entities, "glucose")
    except PetQuantError as error:
        problems.warn(f"no CMRglc: {error}")
    return found and Glucose(*found, settings.lumped_constant or LUMPED_CONSTANT)

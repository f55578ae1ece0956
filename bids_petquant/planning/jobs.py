"""From a scan's data to its plan: each model's input and settings, or what stops it."""

from typing import Any

from bids_petquant.core.models import MODELS, Model
from bids_petquant.core.tracers import Tracer
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.timeline import build_timeline
from bids_petquant.kinetics.checks import check_arrival, typical_curve
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.planning import curve_checks, inputs, models
from bids_petquant.planning.plan import Anatomy, Job, Labels, Pet, Plan
from bids_petquant.planning.runs import Run
from bids_petquant.planning.sources import Context


def plan_jobs(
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
    frames, curves = _frames_and_curves(runs, pet, problems)
    has_blood = any(inputs.blood_files(context, run) for run in runs)
    static = models.seems_static(run.metadata) if frames is None else models.is_static(frames)
    chosen = settings.models or models.default_models(settings, tracer, static, has_blood)
    wanted = [MODELS[label] for label in dict.fromkeys(chosen)]

    if settings.ref_region and all(model.input != "reference" for model in wanted):
        problems.warn("--ref-region has no effect, since no reference-tissue model is fitted")

    given: dict[str, Any] = {}
    faults = {model.input: Problems() for model in wanted}
    for kind, found in faults.items():
        with found.collect():
            if kind == "reference":
                given[kind] = inputs.plan_reference(context, run, tracer, pet, labels)
            elif kind == "vessels":
                given[kind] = inputs.plan_stare(run, tracer, pet, labels, found)
            elif kind == "dose":
                given[kind] = inputs.plan_dose(root, run, found)
            elif blood := inputs.plan_blood(context, runs, tracer, frames, found):
                given[kind] = blood
                if frames is not None and curves is not None:
                    curve_checks.check_blood_level(blood, frames, curves)

    early = Problems()
    dynamic = [model.label for model in wanted if model.frames != "window"]
    with early.collect(run.metadata.origin("FrameTimesStart") if run.metadata else None):
        if dynamic and frames is not None:
            models.check_dynamic(frames, tracer, dynamic, bool(settings.models), problems)
            if curves is not None:
                check_arrival(frames, typical_curve(curves))

    jobs, stopped = [], {}
    for model in wanted:
        problems.extend(Problems(warnings=faults[model.input].warnings))
        found = Problems(faults[model.input].errors + early.errors * (model.label in dynamic))
        with found.collect():
            if frames is not None and not found.errors:
                jobs.append(_job(model, context, run, tracer, frames, problems))
        if found.errors:
            stopped[model.label] = found
    if settings.models or len(stopped) == len(wanted):
        for found in stopped.values():
            problems.extend(found)
    if problems.errors or not (pet and labels):
        return None
    used = {MODELS[job.label].input: given[MODELS[job.label].input] for job in jobs}
    sources = (*pet.files, labels.image, anatomy.t1w, anatomy.atlas and anatomy.atlas.labels)
    return Plan(
        settings=settings,
        tracer=tracer.name,
        pet=pet,
        labels=labels,
        anatomy=anatomy,
        jobs=tuple(jobs),
        skipped={label: "; ".join(map(str, found.errors)) for label, found in stopped.items()},
        reference=used.get("reference"),
        published_k2prime=tracer.k2prime,
        blood=used.get("plasma"),
        stare=used.get("vessels"),
        dose=used.get("dose"),
        sources=tuple(file for file in sources if file),
    )


def _job(
    model: Model, context: Context, run: Run, tracer: Tracer, frames: Frames, problems: Problems
) -> Job:
    settings, glucose = run.settings, None
    if model.outcome == "Ki" and model.input != "reference":
        glucose = inputs.plan_glucose(context.settings.bids_dir, run, tracer, problems)
    return Job(
        model.label,
        models.model_settings(model, settings, tracer, frames, problems),
        optional=not settings.models,
        glucose=glucose,
        # The slope of a graphical plot rests on the last few frames alone.
        stop_at_step=settings.exclude_frames is None and model.frames == "late",
    )


def _frames_and_curves(
    runs: list[Run], pet: Pet | None, problems: Problems
) -> tuple[Frames | None, Array | None]:
    """The scan's frames and, if its curves are in tables, the brain's curves, checked."""
    acquisitions = pet.acquisitions if pet else [run.acquisition for run in runs if run.acquisition]
    frames = None
    with problems.collect(pet.files[0] if pet else runs[0].raw.path):
        if len(acquisitions) == len(runs):
            timeline = build_timeline(acquisitions, runs[0].settings.exclude_frames or ())
            frames = timeline.frames
            if pet and pet.tables:
                curves = curve_checks.table_curves(pet, timeline)
                curves = curve_checks.brain_curves(pet.tables[0].names, curves)
                problems.warnings += curve_checks.check_curves(timeline, curves)[1]
                return frames, curves
    return frames, None

"""The graph of one scan."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nipype.pipeline.engine import Node

from bids_petquant.core.fingerprint import fingerprint
from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.records import DATA, Part
from bids_petquant.interfaces import (
    alignment,
    blood,
    curves,
    fitting,
    labelling,
    reference,
    series,
    stare,
)
from bids_petquant.interfaces.inputs import Input
from bids_petquant.interfaces.publishing import Group, publish
from bids_petquant.interfaces.stage import Naming
from bids_petquant.planning.plan import AUTO, Anatomy, Job, Plan, Scan
from bids_petquant.workflows.graph import Graph

PUBLISH = "publish"


def plan_fingerprint(scan: Scan) -> str:
    return fingerprint(scan.plan, scan.problems.warnings)


def init_scan_wf(*, scan: Scan, settings: Settings) -> Graph:
    """Every step of `scan`, ending in the node that publishes its results."""
    assert scan.plan
    builder = _Builder(scan, scan.plan, settings)
    builder.add_data()
    builder.add_models()
    graph, groups = builder.graph, builder.groups
    record = scan.record(
        fingerprint=plan_fingerprint(scan),
        skipped=scan.plan.skipped,
        view=scan.plan.view,
        parts={DATA: Part(keys={}, warnings=scan.problems.warnings)},
    )
    blank = record.model_dump_json()
    last = graph.add(
        publish, PUBLISH, output_dir=settings.output_dir, blank=blank, groups=groups, **graph.nodes
    )
    last.overwrite = last.run_without_submitting = True
    return graph


class _Builder:
    """Adds nodes to the graph, each to the group of files that it contributes to."""

    def __init__(self, scan: Scan, plan: Plan, settings: Settings) -> None:
        corrections = plan.settings.sidecar | plan.settings.blood_sidecar
        if plan.settings.frame_duration_holds_end_times:
            corrections["FrameDuration"] = "read as the frames' end times"
        naming = Naming(
            scan.entities,
            plan.pet.space,
            settings.links,
            plan.sources,
            {"SidecarCorrections": corrections} if corrections else {},
        )
        self.graph = Graph(re.sub(r"[^\w-]", "_", scan.name), settings.work, naming)
        self.plan, self.cache = plan, settings.work / "anat"
        self.gtm = plan.settings.psf_fwhm if plan.settings.pvc else None
        anatomy = (
            replace(plan.anatomy, spaces=(), transforms={})
            if plan.labels.lies_on != "pet"
            else None
        )
        runs = [(run.start, run.duration, run.injection) for run in plan.pet.acquisitions]
        keys = {"frames": fingerprint(plan.tracer, runs, plan.pet.exclude)}
        if plan.pet.tables:
            keys[f"table {plan.view}"] = fingerprint(plan.pet, plan.labels)
        else:
            keys["image"] = fingerprint(plan.pet, plan.corrects_motion)
            keys[f"labels {plan.view}"] = fingerprint(plan.labels, anatomy, self.gtm)
        self.groups = {DATA: Group(keys)}
        self.group = self.groups[DATA]
        self.aligned: Node | None = None

    def add(
        self, function: Callable[..., Any], name: str | None = None, /, **arguments: Any
    ) -> Node:
        node = self.graph.add(function, name, **arguments)
        self.group.nodes.append(node.name)
        return node

    def begin(self, name: str, keys: dict[str, str], optional: bool = False) -> None:
        self.group = self.groups[name] = Group(self.groups[DATA].keys | keys, optional=optional)

    def add_data(self) -> None:
        plan, add = self.plan, self.add
        timeline = add(series.frame_timing, pet=plan.pet)
        if plan.pet.tables:
            self.curves = add(
                curves.curves_from_table, pet=plan.pet, labels=plan.labels, timeline=timeline
            )
            return
        self.series = add(series.read_pet, pet=plan.pet, timeline=timeline)
        if plan.corrects_motion:
            self.series = add(series.motion_correction, series=self.series)
        self.masks = add(series.pet_masks, series=self.series, given=plan.pet.brain_mask)
        atlas = self._add_alignment()
        self.parcellation = add(
            labelling.labels_to_pet,
            series=self.series,
            masks=self.masks,
            labels=plan.labels,
            atlas=None if plan.labels.image else atlas,
            alignment=None if plan.labels.lies_on == "pet" else self.aligned,
        )
        image = {"series": self.series, "parcellation": self.parcellation}
        self.curves = add(curves.regional_curves, **image, seg=plan.labels.seg, gtm_fwhm=self.gtm)
        self.voxels: dict[str | None, Node] = {}
        if plan.maps and any(MODELS[job.label].voxels for job in plan.jobs):
            self.voxels[None] = add(curves.voxel_curves, **image)
            if plan.settings.denoise:
                self.voxels["denoised"] = add(curves.denoising, **image)

    def _add_alignment(self) -> Node | None:
        """The registrations that the plan needs. Returns the atlas's node."""
        anatomy, atlas, warp = self.plan.anatomy, None, None
        if anatomy.atlas:
            files = Anatomy(atlas=anatomy.atlas, atlas_names=anatomy.atlas_names)
            atlas = self.add(alignment.read_atlas, anatomy=files)
            if anatomy.t1w:
                key = fingerprint(files)
                warp = self.add(
                    alignment.t1w_to_template,
                    t1w=anatomy.t1w,
                    atlas=atlas,
                    key=key,
                    cache=self.cache,
                )
        if atlas or anatomy.spaces or anatomy.to_t1w not in (None, "aligned"):
            self.aligned = self.add(
                alignment.align_pet,
                series=self.series,
                anatomy=anatomy,
                labels=self.plan.labels,
                atlas=atlas,
                warp=warp,
            )
        return atlas

    def add_models(self) -> None:
        plan = self.plan
        inputs: dict[str, Any] = {"dose": Input(plan.dose, {"DosePerMass": plan.dose})}
        keys: dict[str, dict[str, str]] = {}
        with_k2prime = None
        if plan.reference:
            keys["reference"] = {f"reference {plan.view}": fingerprint(plan.reference)}
            self.begin("reference", keys["reference"])
            inputs["reference"], region = self._add_reference()
            if any(map(self._needs_k2prime, plan.jobs)):
                keys["k2prime"] = keys["reference"] | {"k2prime": "from the data"}
                self.begin("k2prime", keys["k2prime"])
                with_k2prime = self._add_k2prime(inputs["reference"], region)
        if plan.blood:
            keys["plasma"] = {"plasma": fingerprint(plan.blood)}
            self.begin("plasma", keys["plasma"])
            inputs["plasma"] = self.add(blood.input_function, blood=plan.blood, curves=self.curves)
        inputs["k2prime"] = with_k2prime
        for job in plan.jobs:
            model = MODELS[job.label]
            kind = "k2prime" if self._needs_k2prime(job) else model.input
            self.begin(job.label, keys.get(kind, {}), job.optional)
            call = self.add(
                fitting.fit_regions,
                model.function,
                job=job,
                curves=self.curves,
                input=self._add_stare() if kind == "vessels" else inputs[kind],
                asked=plan.asked(model.input),
                tracer=plan.tracer,
            )
            for desc, voxels in self.voxels.items() if plan.maps and model.voxels else ():
                self.add(
                    fitting.fit_voxels,
                    f"{model.function}_{desc or 'voxel'}_maps",
                    call=call,
                    voxels=voxels,
                    alignment=self.aligned if plan.anatomy.spaces else None,
                    errors=plan.settings.error_maps and not desc,
                    desc=desc,
                )

    def _needs_k2prime(self, job: Job) -> bool:
        """Whether the model takes a k2' from the data, or the Logan plot that gives its t* does."""
        by_plot = (
            MODELS[job.label].frames == "late-unless-one-tissue" and job.settings["t_star"] == AUTO
        )
        return job.settings.get("k2prime", AUTO if by_plot else None) in (AUTO, "paper")

    def _add_reference(self) -> tuple[Node, Node | None]:
        plan, name = self.plan, "reference_region_masking"
        given = {"reference": plan.reference}
        if plan.pet.tables:
            listed = list(plan.labels.names.values())
            return self.add(
                reference.reference_from_table, name, **given, curves=self.curves, listed=listed
            ), None
        region = self.add(
            reference.reference_mask,
            name,
            **given,
            series=self.series,
            masks=self.masks,
            parcellation=self.parcellation,
        )
        curve = self.add(
            reference.reference_curve,
            **given,
            region=region,
            series=self.series,
            curves=self.curves,
        )
        return curve, region

    def _add_k2prime(self, curve: Node, region: Node | None) -> Node:
        plan, name = self.plan, "k2prime_mrtm1"
        if plan.settings.k2prime == "paper":
            t_star = plan.settings.t_star
            return self.add(
                reference.k2prime_by_voxel,
                name,
                reference=curve,
                region=region,
                series=self.series,
                t_star=t_star,
            )
        return self.add(
            reference.k2prime_mrtm1,
            name,
            reference=curve,
            curves=self.curves,
            published=plan.published_k2prime,
        )

    def _add_stare(self) -> Node:
        assert self.plan.stare
        add, given = self.add, {"stare": self.plan.stare, "series": self.series}
        vessels = add(
            stare.vasculature_clustering,
            **given,
            masks=self.masks,
            parcellation=self.parcellation,
            curves=self.curves,
        )
        anchor = stc = add(stare.stc, **given, vessels=vessels)
        if self.plan.stare.variant == "robust":
            anchor = add(
                stare.vessel_anchor,
                **given,
                vessels=vessels,
                stc=stc,
            )
        return add(
            stare.stare_fitting,
            stare=self.plan.stare,
            curves=self.curves,
            vessels=vessels,
            stc=stc,
            anchor=anchor,
        )

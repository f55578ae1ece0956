"""The steps that every model shares: its regional table, and its maps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.core.models import MODELS, Model
from bids_petquant.imaging.regions import to_map
from bids_petquant.imaging.resample import Volume, resample_map
from bids_petquant.interfaces.alignment import Alignment
from bids_petquant.interfaces.curves import Curves, Voxels, write_curves
from bids_petquant.interfaces.inputs import Input
from bids_petquant.interfaces.series import frame_fields
from bids_petquant.interfaces.stage import Stage
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.glucose import with_cmrglc
from bids_petquant.kinetics.t_star import choose_t_star, sensitivity
from bids_petquant.planning.plan import AUTO, Job

_HIGHEST_SUV = 50  # of the median region
_MANY_UNFITTED = 0.2  # a share of voxels that is worth a warning


@dataclass(frozen=True, eq=False)
class Call:
    """A model with everything settled but the curves."""

    job: Job
    frames: Frames
    keep: Array
    """Which of the scan's frames those are."""
    input: Input
    options: dict[str, Any]
    sidecar: dict[str, Any]

    @property
    def model(self) -> Model:
        return MODELS[self.job.label]

    def __call__(self, curves: Array, **changed: Any) -> Fit:
        """Fit `curves`, which have all the scan's frames."""
        count = int(self.keep.sum())
        return self.fit(
            curves[..., slice(count) if self.keep[:count].all() else self.keep], **changed
        )

    def fit(self, curves: Array, **changed: Any) -> Fit:
        source, options = self.input.value, {}
        for name, value in self.options.items():
            options[name] = self.input.options.get(name) if value == AUTO else value
        if options.get("k2prime", 0) is None and self.model.frames != "late":
            if "any_k2prime" not in self.input.options:
                raise DataError(
                    f"{self.model.label} needs k2', and MRTM1 gave none; give --k2prime"
                )
            options["k2prime"] = self.input.options["any_k2prime"]
        if self.model.input == "reference":
            source = source[self.keep]
        fit = self.model.load()(self.frames, curves, source, **(options | changed))
        glucose = self.job.glucose
        return with_cmrglc(fit, glucose.value, glucose.lumped_constant) if glucose else fit

    def describe(self, fit: Fit) -> dict[str, Any]:
        """The sidecar of a result."""
        fields = self.sidecar | fit.info | self.input.sidecar
        if "k2prime" not in self.options:
            fields.pop("K2PrimeChoice", None)
        used = fit.info.get("FramesUsed", slice(None))
        return fields | {"FramesUsed": self.sidecar["FrameNumbers"][used]}


def fit_regions(
    out: Stage, job: Job, curves: Curves, input: Input, asked: dict[str, Any], tracer: str
) -> Call:
    """Write the regional table. `asked` are the settings, beyond the job's, that shape it."""
    call = _settle(out, job, curves, input)
    model, (names, values) = call.model, curves.rows()
    head = {
        "ModelName": model.label,
        "ModelDescription": model.title,
        "Citation": model.citation,
        "TracerName": tracer,
        "Settings": job.settings | asked,
        **frame_fields(curves.timeline, call.keep),
        **({"PlasmaGlucoseSource": job.glucose.source} if job.glucose else {}),
    }
    call = replace(call, sidecar=head | call.sidecar)
    fit = call(values, errors=True, fitted=True)
    if not np.isfinite(fit[model.outcome]).any():
        reason = Status(int(np.bincount(fit.status).argmax())).label
        raise DataError(f"{model.label} fits no region ({reason}); check the input and the frames")
    columns: dict[str, Any] = {"index": names, "name": names.values()}
    units = {}
    for name, value in fit.items():
        columns[name], units[name] = value, model.unit(name)
        if name in fit.se:
            with np.errstate(divide="ignore", invalid="ignore"):
                columns[f"{name}-se"], units[f"{name}-se"] = 100 * fit.se[name] / np.abs(value), "%"
    varied = {"t_star": fit.info.get("TStar"), "k2prime": fit.info.get("K2Prime")}
    changes, record = sensitivity(
        call.frames,
        lambda **changed: call(values, **changed),
        model.outcome,
        **{name: value for name, value in varied.items() if name in model.options},
    )
    units |= dict.fromkeys(changes, model.unit(model.outcome))
    quality = {"AIC": fit.quality["AIC"], "misfit": 100 * fit.quality["residual"]}
    columns |= quality | changes | {"status": [Status(code).label for code in fit.status]}
    sidecar = call.describe(fit) | ({"Sensitivity": record} if record else {})
    entities = curves.entities | {"model": model.label}
    out.table("kinpar", columns, sidecar | {"Units": units}, **entities)
    fitted = np.full(values.shape, np.nan)
    fitted[:, call.keep] = fit.fitted
    table = dict(zip(names.values(), fitted, strict=True))
    write_curves(out, curves.timeline, table, {"ModelName": model.label}, desc="fitted", **entities)
    if call.options.get("vb") == AUTO and input.options["vb"] is None:
        # A voxel is too noisy to tell blood from fast exchange, so it takes the regions' value.
        typical = float(np.nanmedian(fit["vB"][: len(curves.values)][curves.of_tissue("grey")]))
        call = replace(call, options=call.options | {"vb": typical})
    return replace(call, input=input.for_voxels or input)


def _settle(out: Stage, job: Job, curves: Curves, input: Input) -> Call:
    """Choose the frames and, if it is left to the data, t*."""
    model, frames = MODELS[job.label], curves.timeline.frames
    if model.frames != "window":
        curves.require_arrival()
    elif model.input == "dose" and np.median(curves.brain.max(axis=1)) > _HIGHEST_SUV * input.value:
        raise DataError(
            f"the brain's SUV would be over {_HIGHEST_SUV}; check dose, weight and units",
            field="InjectedRadioactivity",
        )
    keep = np.zeros(len(frames), bool)
    keep[input.frames] = True
    if job.stop_at_step and not curves.steady[keep].all():
        dropped = ", ".join(map(str, curves.timeline.numbers[keep & ~curves.steady]))
        out.warn(f"{model.label} leaves out frames {dropped}, which follow the sudden step")
        keep &= curves.steady
    words = {"paper": AUTO, "none": None, "fit": None}
    options = {name: words.get(value, value) for name, value in job.settings.items()}
    if model.input == "plasma":
        options["delay"] = AUTO
    call = Call(job, frames[keep], keep, input, options, {})
    if options.get("t_star") != AUTO:
        return call
    plot = call
    if model.frames != "late":
        # Multilinear models start where the Logan plot turns straight.
        k2prime = {"k2prime": options.get("k2prime", AUTO)}
        plot = replace(call, job=Job("LSCLogan", {}), options=k2prime)
    choice = choose_t_star(
        call.frames,
        curves.values[:, keep],
        lambda pooled, t_star, **more: plot.fit(pooled, t_star=t_star, **more),
        plot.model.outcome,
        volumes=curves.volumes,
        eligible=curves.of_tissue("grey"),
    )
    if not choice.record["Stable"]:
        out.warn(
            f"{model.label} still drifts with t* at {choice.value:g} min, where its fit starts; "
            "the scan may be too short for this tracer"
        )
    chosen = {"TStarChoice": choice.record}
    return replace(call, options=options | {"t_star": choice.value}, sidecar=chosen)


def fit_voxels(
    out: Stage,
    call: Call,
    voxels: Voxels,
    alignment: Alignment | None,
    errors: bool,
    desc: str | None,
) -> None:
    """Write the maps of one set of voxel curves, on the PET's grid and in the other spaces."""
    model = call.model
    fit = call(voxels.curves, errors=errors)
    counts = np.bincount(fit.status, minlength=max(Status) + 1)
    by_status = {status.label: int(counts[status]) for status in Status}
    sidecar = call.describe(fit) | voxels.info | {"VoxelCounts": by_status}

    def write(name: str, values: Array, desc: str | None) -> None:
        image = to_map(values, voxels.mask)
        fields = sidecar | {"Units": model.unit(name)}
        entities = {"desc": desc, "model": model.label, "meas": name}
        out.image("mimap", image, voxels.header, fields, **entities)
        for space, (header, chain) in alignment.spaces.items() if alignment else ():
            moved = resample_map(Volume(image, voxels.header.grid.affine), header.grid, chain)
            out.image("mimap", moved, header, fields, space=space, **entities)

    for name in (name for name in (*model.maps, "CMRglc") if name in fit):
        write(name, fit[name], desc)
        if errors and name in fit.se and np.isfinite(fit.se[name]).any():
            write(name, fit.se[name], "se")
    if desc:
        return
    entities = {"model": model.label, "desc": "status"}
    description = {"Description": "How the fit ended in each voxel", "VoxelCounts": by_status}
    out.image("dseg", to_map(fit.status, voxels.mask, 0), voxels.header, description, **entities)
    out.table("dseg", {"index": map(int, Status), "name": by_status}, None, **entities)
    if (unfitted := np.mean(fit.status >= Status.NO_SIGNAL)) > _MANY_UNFITTED:
        out.warn(f"{model.label} has no fit in {unfitted:.0%} of voxels; the status map says why")

"""A methods paragraph and its references, written from what the sidecars say was run."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from bids_petquant.core.models import MODELS
from bids_petquant.dataset.names import parse_name
from bids_petquant.reports.page import count, join, listed, millimetres
from bids_petquant.reports.participant.results import Results, read_sidecar

_CEREBRA = "Manera et al., Sci Data 7:237 (2020)"
_TEMPLATE = "Fonov et al., NeuroImage 54:313 (2011)"
_GTM = "Rousset et al., J Nucl Med 39:904 (1998)"
_STC = "Sari et al. (2017), as used in Bartlett et al., NeuroImage 249:118901 (2022)"
_REGISTRATIONS = {
    "PETToT1w": "The PET was rigidly registered to the T1-weighted image.",
    "T1wToTemplate": "The T1-weighted image was non-linearly registered to the template.",
    "PETToTemplate": "The PET was registered directly to the template.",
}
_WEIGHTS = {
    "uniform": "uniform weights",
    "duration": "frames weighted by their duration",
    "counts": "frames weighted by their duration and decay",
}
_CURVES = {"exponentials": "a sum of exponentials after the peak", "interpolation": "interpolation"}


class _References:
    """Numbers each work as it is first cited."""

    def __init__(self) -> None:
        self.works: list[str] = []

    def __call__(self, work: str) -> str:
        if work not in self.works:
            self.works.append(work)
        return f"[{self.works.index(work) + 1}]"


def methods(results: Results) -> Markup:
    cite = _References()
    sidecars = {label: results.model_sidecar(label) for label in results.record.models}
    merged = {key: value for sidecar in sidecars.values() for key, value in sidecar.items()}
    paragraphs = [
        list(_data(results, cite)),
        [*_reference(results, merged, cite), *_blood(merged)],
        [line for label, sidecar in sidecars.items() for line in _model(label, sidecar, cite)],
        [*_glucose(merged, cite), *_maps(results)],
    ]
    return Markup('<div class="methods">{}<ol>{}</ol><p class="muted">{}</p></div>').format(
        join(Markup("<p>{}</p>").format(" ".join(lines)) for lines in paragraphs if lines),
        join(Markup("<li>{}</li>").format(work) for work in cite.works),
        "This text was written from what the scan's sidecars record. Reuse it freely.",
    )


def _data(results: Results, cite: _References) -> Iterator[str]:
    record, (frames, _, sidecar) = results.record, results.curves
    yield (
        f"PET data ({record.tracer}; {count(len(frames), 'frame')}, {frames.start[0]:.4g} to "
        f"{frames.end[-1]:.4g} min after injection, decay-corrected to injection) were quantified "
        f"with bids-petquant {sidecar['SoftwareVersion']}."
    )
    if len(record.raw_scans) > 1:
        yield f"{len(record.raw_scans)} runs were joined into one scan."
    numbers = sidecar["FrameNumbers"]
    if left_out := [str(n) for n in range(1, max(numbers)) if n not in numbers]:
        yield f"The analysis left out {count(len(left_out), 'frame')} ({listed(left_out)})."
    if corrected := sidecar.get("SidecarCorrections"):
        yield f"The recorded {listed(list(corrected))} had to be corrected before the analysis."
    if not (labels := results.find("dseg.nii.gz")):
        yield "Regional time-activity curves were read from an existing table."
        return
    if results.find("timeseries.tsv", desc="confounds"):
        yield (
            "Head motion was estimated by rigid registration of each frame to the others, and "
            "frames that had moved measurably were realigned."
        )
    elif any("_desc-preproc_pet." in source for source in sidecar["Sources"]):
        yield "The image had been preprocessed beforehand, and was not realigned again."
    elif len(frames) > 1:
        yield "The frames were not corrected for head motion."
    scores = read_sidecar(labels)["Registration"]
    yield from (sentence for step, sentence in _REGISTRATIONS.items() if step in scores)
    name = parse_name(labels).entities.get("seg")
    source = f"the {name} segmentation" if name else "a given segmentation"
    if name == "CerebrA" and scores.keys() & {"T1wToTemplate", "PETToTemplate"}:
        source = (
            f"the CerebrA atlas {cite(_CEREBRA)} on the MNI152 2009c template {cite(_TEMPLATE)}"
        )
    yield (
        f"Time-activity curves were taken on the PET's own grid from "
        f"{count(len(results.label_names), 'region')} of {source}."
    )
    if "PartialVolumeCorrection" in sidecar:
        yield (
            "Those curves, but not the maps, were corrected for partial volume with the geometric "
            f"transfer matrix {cite(_GTM)}."
        )


def _reference(results: Results, fields: dict[str, Any], cite: _References) -> Iterator[str]:
    if "ReferenceRegion" not in fields:
        return
    depth = fields.get("ReferenceErosion")
    eroded = f", eroded by {depth:g} mm" if depth else ""
    yield f"The reference region was {results.describe(fields['ReferenceRegion'])}{eroded}."
    if not (choice := fields.get("K2PrimeChoice")):
        return
    start = "Its efflux rate k2′"
    if "Slices" in choice:
        yield (
            f"{start} was the mean absolute MRTM1 estimate over its own voxels, slice by slice "
            f"{cite(MODELS['LSCLogan'].citation)}."
        )
    elif "Reason" in choice:
        taken = "" if choice["Method"] == "none" else f", so {choice['Method']} was used"
        yield f"{start} could not be estimated, as {choice['Reason']}{taken}."
    else:
        yield (
            f"{start} was estimated by MRTM1 {cite(MODELS['MRTM1'].citation)} from the pooled "
            f"curve of the highest-binding regions ({listed(choice['Regions'])})."
        )


def _blood(fields: dict[str, Any]) -> Iterator[str]:
    if not (info := fields.get("InputFunction")):
        return
    if "PlasmaCurve" not in info:
        yield "An existing arterial input function was used."
    else:
        kinds = {"autosampler": info["AutosamplerSamples"], "manual": info["ManualSamples"]}
        samples = " and ".join(f"{n} {kind}" for kind, n in kinds.items() if n)
        curve = _CURVES[info["PlasmaCurve"]["Model"]]
        yield f"The arterial input function was made from {samples} samples, by {curve}."
        if info["DispersionCorrected"]:
            yield "The samples were corrected for dispersion."
        if (parent := info["ParentFractionModel"]) == "none":
            yield "No correction for metabolites was applied."
        else:
            name = parent.capitalize() if parent == "hill" else parent
            yield f"Plasma was corrected for metabolites with a fitted {name} function."
    how = "as fitted to the whole brain's curve" if fields["DelayFitted"] else "a fixed value"
    yield f"The delay between blood and brain was {fields['Delay']:.1f} s, {how}."


def _model(label: str, sidecar: dict[str, Any], cite: _References) -> Iterator[str]:
    model = MODELS[label]
    title, source = model.title.replace("'", "′"), cite(sidecar["Citation"])
    if window := sidecar.get("Window"):
        yield (
            f"The {title.lower()} ({label}) {source} was taken from the mean activity between "
            f"{window[0]:.4g} and {window[1]:.4g} min."
        )
        return
    if not title.startswith(("Logan", "Patlak")):
        title = title[0].lower() + title[1:]
    article = "the " if "model" in title or "plot" in title else ""
    settings = list(_settings(sidecar))
    using = f", using {listed(settings)}" if settings else ""
    yield f"{model.outcome} was estimated by {article}{title} ({label}) {source}{using}."
    if label == "STARE":
        yield from _stare(sidecar, cite)


def _settings(sidecar: dict[str, Any]) -> Iterator[str]:
    if sidecar.get("TStar"):
        chosen = " (chosen from the data)" if "TStarChoice" in sidecar else ""
        yield f"t* = {sidecar['TStar']:.3g} min{chosen}"
    if "K2Prime" in sidecar:
        yield f"k2′ = {sidecar['K2Prime']:.3g} /min" if sidecar["K2Prime"] else "no k2′ term"
    if "InputFunction" in sidecar and "Regression" in sidecar:
        cubic = sidecar["Regression"] == "LSC"
        yield "least-squares cubic regression" if cubic else "ordinary least squares"
    if weights := _WEIGHTS.get(str(sidecar.get("Weights"))):
        yield weights
    if sidecar.get("BloodVolumeFitted"):
        yield "a fitted blood volume"
    elif "BloodVolumeFraction" in sidecar:
        yield f"a blood volume of {100 * sidecar['BloodVolumeFraction']:g}%"


def _stare(sidecar: dict[str, Any], cite: _References) -> Iterator[str]:
    clustered = sidecar["Vessels"]["VesselSource"] == "clustering"
    found = "found by two-step k-means clustering" if clustered else "given as a mask"
    fwhm = millimetres(sidecar["PSFFWHM"])
    if sidecar["Variant"] == "published":
        measured = f"their curve was corrected for partial volume by STC {cite(_STC)}"
    else:
        measured = (
            "their curve was measured by fitting them as blurred tubes, in the place of the "
            "paper's single-target correction"
        )
    yield f"Vessels were {found}, and {measured}, given a resolution of {fwhm} FWHM."
    if "BloodSampleTime" in sidecar:
        yield f"It was scaled to a blood sample at {sidecar['BloodSampleTime'] / 60:.3g} min."
    yield (
        f"The plasma-to-blood ratio was taken as {sidecar['PlasmaToBloodRatio']:g}, and the "
        f"rotating regions were {listed(sidecar['Regions'], 12)}."
    )


def _glucose(fields: dict[str, Any], cite: _References) -> Iterator[str]:
    if "PlasmaGlucose" in fields:
        source = fields["LumpedConstantSource"]
        yield (
            f"CMRglc was computed from Ki with a plasma glucose of {fields['PlasmaGlucose']:.3g} "
            f"mmol/L and a lumped constant of {fields['LumpedConstant']:g}"
            f"{'' if source == 'given' else ' ' + cite(source)}."
        )


def _maps(results: Results) -> Iterator[str]:
    if plain := results.outcome_maps():
        yield f"For maps, {listed(list(plain), len(plain))} ran on each voxel's unsmoothed curve."
    if denoised := results.outcome_maps(desc="denoised"):
        record = read_sidecar(next(iter(denoised.values())))["Denoising"]
        if record["Applied"]:
            yield f"For the denoised maps, the frames first went through a {record['Method']}."

"""Figures that come from images: motion, overlays, vessels and the maps."""

import numpy as np
from markupsafe import Markup

from bids_petquant.core.anatomy import members, structure, tissue
from bids_petquant.core.models import MODELS
from bids_petquant.dataset.text import read_table
from bids_petquant.imaging.resample import Volume
from bids_petquant.imaging.separable import bounding_box
from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.charts import GREY, Chart, Series, charts
from bids_petquant.reports.page import EMPTY, facts, figure, number, unit
from bids_petquant.reports.participant.results import TIME, Results, read_image, read_sidecar
from bids_petquant.reports.slices import AXIAL, CORONAL, SAGITTAL, Cut, cuts_through, mosaic
from bids_petquant.reports.viewer import Layer, map_viewer

REGISTRATIONS = {
    "PETToT1w": "PET to T1w",
    "T1wToTemplate": "T1w to template",
    "PETToTemplate": "PET to template",
}
_OUTLINED = ("cerebral-cortex", "cerebellar-cortex", "striatum", "thalamus", "hippocampus")
_MARGIN_MM = 10.0
_MOST_LAYERS = 18  # more would each be too coarse to judge


def motion(results: Results) -> Markup:
    if not (path := results.find("timeseries.tsv", desc="confounds")):
        return EMPTY
    table, time = read_table(path), results.curves.frames.mid
    column = {name: table.numbers(i) for i, name in enumerate(table.header)}
    steps, estimated = column["framewise_displacement"], column["motion_estimated"] > 0
    frame = [f"Frame {n}" for n in results.curves.sidecar["FrameNumbers"]]

    def poses(prefix: str, factor: float, *names: str) -> list[Series]:
        return [
            Series(time, factor * column[f"{prefix}_{axis}"], name, "line", i)
            for i, (axis, name) in enumerate(zip("xyz", names, strict=True))
        ]

    shifts = poses("trans", 1, "right", "forward", "up")
    turns = poses("rot", 180 / np.pi, "pitch", "roll", "yaw")
    jumps = [
        Series(time, np.where(estimated, steps, np.nan), "estimated", names=frame),
        Series(time, np.where(estimated, np.nan, steps), "too few counts", "open", GREY, frame),
    ]
    corrected = int(column["motion_corrected"].sum())
    summary = {
        "Frames realigned": f"{corrected} of {len(time)}",
        "Frames with too few counts": int((~estimated).sum()),
        "Largest displacement between frames": f"{np.fmax.reduce(steps, initial=0):.1f} mm",
    }
    if not corrected:
        still = Markup("<p>No frame had moved measurably, so the image was left as it is.</p>")
        return facts(summary) + still
    return figure(
        "Head position in each frame",
        "Against the pose that the head held longest. A frame with too few counts takes its "
        "neighbour's pose. Movement within a frame, and the attenuation map's mismatch, remain.",
        facts(summary),
        charts(
            Chart(TIME, "Shift (mm)", shifts),
            Chart(TIME, "Rotation (degrees)", turns),
            Chart(TIME, "Framewise displacement (mm)", jumps, y_from_zero=True),
        ),
    )


def labels_on_pet(results: Results) -> Markup:
    if not results.find("dseg.nii.gz"):
        return EMPTY
    caption = (
        "The outlines should follow the brain in the mean PET image, with no shift or tilt. "
        "Point at a slice to see it without them."
    )
    return figure("Labels on the PET", caption, _with_labels(results, results.mean_image))


def registration(results: Results) -> Markup:
    if not (path := results.find("T1w.nii.gz", desc="coreg")):
        return EMPTY
    scores = read_sidecar(path)["Registration"]
    image = "template" if "PETToTemplate" in scores else "T1w"
    return figure(
        f"The {image}, registered to the PET",
        "The same slices and outlines. A score is the correlation of the two images' detail: 1 is "
        "perfect, and a scan with a low one is refused.",
        _with_labels(results, read_image(path)),
        facts({f"Score, {REGISTRATIONS[step]}": f"{score:.2f}" for step, score in scores.items()}),
    )


def _with_labels(results: Results, image: Volume) -> Markup:
    labels = results.label_image
    box = bounding_box(labels != 0, _MARGIN_MM / image.voxel_size)
    classes, key = _classes(results.label_names)
    found, positions = np.unique(labels[box], return_inverse=True)
    outlined = np.array([classes.get(index, 0) for index in found.tolist()], np.int32)[positions]
    inside = labels[box] != 0
    rows = [
        cuts_through(inside, AXIAL, 0.06, 0.25, 0.42, 0.54, 0.72, 0.9),
        cuts_through(inside, CORONAL, 0.2, 0.52, 0.75) + cuts_through(inside, SAGITTAL, 0.27, 0.56),
    ]
    return mosaic(image.cropped(box), outlined, rows, key)


def _classes(names: dict[int, str]) -> tuple[dict[int, int], dict[int, str]]:
    """The outline that each label belongs to, and the outlines' names.

    A hundred outlines would hide the image, so an anatomical atlas shows its main structures.
    """
    indices, titles = list(names), list(names.values())
    parts = {name: rows for name in _OUTLINED if (rows := members(name, titles))}
    if len(parts) > len(_OUTLINED) / 2:
        classes = {indices[row]: i for i, rows in enumerate(parts.values(), 1) for row in rows}
        return classes, dict(enumerate(parts, 1))
    grey = {i: structure(name)[0] for i, name in names.items() if tissue(name) == "grey"} or names
    numbers = {name: i for i, name in enumerate(dict.fromkeys(grey.values()), 1)}
    return {index: numbers[name] for index, name in grey.items()}, {}


def reference_region(results: Results) -> Markup:
    if not (path := results.find("mask.nii.gz", label="ref")):
        return EMPTY
    image, mask = results.mean_image, read_image(path).data > 0
    box = bounding_box(mask | (results.label_image != 0), _MARGIN_MM / image.voxel_size)
    mask = mask[box]
    cuts = cuts_through(mask, AXIAL, 0.2, 0.5, 0.8) + cuts_through(mask, CORONAL, 0.5)
    cuts += cuts_through(mask, SAGITTAL, 0.3)
    return figure(
        "The reference region on the PET",
        "It should lie within its tissue, clear of the sinuses and of regions that bind.",
        mosaic(image.cropped(box), mask, [cuts], {1: f"reference, {_millilitres(mask, image)}"}),
    )


def vessels(results: Results) -> Markup:
    if not (path := results.find("mask.nii.gz", label="vessels")):
        return EMPTY
    bolus = read_image(results.need("petref.nii.gz", desc="bolus"))
    mask = read_image(path).data > 0
    box = bounding_box(mask | (results.label_image != 0), 2 * _MARGIN_MM / bolus.voxel_size)
    views = [Cut(SAGITTAL), Cut(CORONAL), Cut(AXIAL)]
    key = {1: f"vessel mask, {_millilitres(mask, bolus)}"}
    return figure(
        "The vessels",
        "Maximum projections of the first pass of the bolus, with tissue cancelled. The mask "
        "should follow the venous sinuses and the carotid arteries, not scattered specks.",
        mosaic(bolus.cropped(box), mask[box], [views], key),
    )


def _millilitres(mask: Array, image: Volume) -> str:
    return f"{number(np.count_nonzero(mask) * image.voxel_size.prod() / 1000)} mL"


def maps(results: Results) -> Markup:
    layers = [layer for label in results.record.models for layer in _layers(results, label)]
    if not layers:
        return EMPTY
    caption = "On the PET's grid. Maps of one parameter start with the same colours."
    if len(layers) > _MOST_LAYERS:
        plain = results.outcome_maps().values()
        layers = [layer for layer in layers if layer.path in plain]
        caption += " With so many models, only each one's plain map of its outcome is shown."
    mean = results.need("petref.nii.gz")
    viewer = map_viewer(
        [*layers, Layer("Mean PET", mean, "Activity", "Bq/mL")],
        mask=results.need("mask.nii.gz", desc="brain"),
        background=results.find("T1w.nii.gz", desc="coreg") or mean,
        labels=results.need("dseg.nii.gz"),
        names=results.label_names,
    )
    return figure("Parametric maps", caption, viewer)


def _layers(results: Results, label: str) -> list[Layer]:
    """The outcome's plain, denoised and error maps, then the plain maps of other parameters."""
    model, layers = MODELS[label], []
    for name in (*model.maps, "CMRglc"):
        kinds = {"": "", "denoised": ", denoised", "se": ", standard error"}
        for desc, words in kinds.items() if name == model.outcome else [("", "")]:
            entities = {"desc": desc} if desc else {}
            if path := results.find("mimap.nii.gz", model=label, meas=name, **entities):
                quantity, units = f"SE of {name}" if desc == "se" else name, unit(model.unit(name))
                title = f"{label} {name}{words}"
                layers.append(Layer(title, path, quantity, units, scale=quantity + units))
    return layers

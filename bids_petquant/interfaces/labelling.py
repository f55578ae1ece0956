"""The step that brings labels to the PET's grid and checks that they lie on the head."""

from dataclasses import dataclass

import numpy as np

from bids_petquant.core.anatomy import tissue
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.atlas import Atlas
from bids_petquant.dataset.images import read_labels, same_grid
from bids_petquant.imaging.placement import Placement
from bids_petquant.imaging.resample import Chain, Grid, Volume, resample_labels
from bids_petquant.interfaces.alignment import Alignment
from bids_petquant.interfaces.series import Masks, Series
from bids_petquant.interfaces.stage import Stage
from bids_petquant.kinetics.fit import Array
from bids_petquant.planning.plan import Labels

_BEYOND = 60.0  # mm past each end of the field of view in which labels are still counted
_LEAST_OVERLAP = 0.8  # of the labelled brain: what a shift of over 2 cm leaves
_USUAL_OVERLAP = 0.88
_COMPARABLE = (0.6, 1.1)  # the labelled brain's volume over that of the PET's
_WHOLE = 1.5  # labels may also cover more than the PET shows as brain
_MISPLACED = 7.0  # mm: more than any scanner's blur


@dataclass(frozen=True, eq=False)
class Parcellation:
    image: Array
    """0 wherever the PET measured nothing."""
    names: dict[int, str]
    """Of every listed label, with or without voxels."""
    in_view: dict[int, tuple[int, int]]
    """For each label, its voxels that the PET measured, and all its voxels."""
    mapped: Array
    """The voxels that maps cover."""
    pose: Chain
    """The pose of the head that the user's labels, and so their masks, were drawn on."""


def labels_to_pet(
    out: Stage,
    series: Series,
    masks: Masks,
    labels: Labels,
    atlas: Atlas | None,
    alignment: Alignment | None,
) -> Parcellation:
    if labels.image:
        source, names = read_labels(labels.image), labels.names
    else:
        assert atlas
        source, names = (alignment and alignment.labels) or atlas.labels, atlas.names
    chain = alignment.to_pet.get(labels.lies_on, ()) if alignment else ()
    whole, inside = _resample(source, series.grid, chain)
    brain = [index for index, name in names.items() if tissue(name) != "other"] or list(names)
    pose: Chain = ()
    if _check_overlap(out, labels, np.isin(inside, brain), masks) and labels.image:
        placement = Placement(Volume(inside, series.grid.affine), masks.mean, masks.head)
        # Labels drawn on a head that moved fit one of its poses, and it need not be ours.
        if not chain and (matrix := placement.best(series.poses)) is not None:
            whole, inside = _resample(source, series.grid, pose := (matrix,))
            placement = Placement(Volume(inside, series.grid.affine), masks.mean, masks.head)
        _check_placement(out, labels, placement)
    image = np.where(masks.measured, inside, 0)
    total, seen = _counts(whole), _counts(image)
    if unlisted := sorted(set(seen) - set(names)):
        shown = ", ".join(map(str, unlisted[:8])) + (", ..." if len(unlisted) > 8 else "")
        out.warn(f"labels {shown} are in the image but not in its table, and are left out")
        image[np.isin(image, unlisted)] = 0
    in_view = {index: (seen.get(index, 0), total.get(index, 0)) for index in names}
    mapped = masks.brain | np.isin(image, brain)

    present = {i: name for i, name in names.items() if in_view[i][0]}
    voxel = abs(np.linalg.det(series.grid.affine[:3, :3]))
    sidecar = {
        "Description": "The labels on the PET's grid",
        "Registration": alignment.scores if alignment else {},
        "LabelsWithoutVoxels": [names[index] for index in names if index not in present],
    }
    compact = image.astype(np.int16 if max(names) < 2**15 else np.int32)
    out.image("dseg", compact, series.header, sidecar, seg=labels.seg)
    volumes = [in_view[index][0] * voxel for index in present]
    columns = {"index": present, "name": present.values(), "volume-mm3": volumes}
    out.table("dseg", columns, None, seg=labels.seg)
    out.image("mask", mapped, series.header, {"Type": "Brain"}, desc="brain")
    return Parcellation(compact, names, in_view, mapped, pose)


def _resample(source: Volume, grid: Grid, chain: Chain) -> tuple[Array, Array]:
    """The labels on a grid that is longer along the scanner's axis, and on `grid` itself."""
    if not chain and same_grid(source.grid, grid):
        return source.data, source.data
    extra = int(_BEYOND / grid.voxel_size[2])
    shift = np.eye(4)
    shift[2, 3] = -extra
    longer = Grid((*grid.shape[:2], grid.shape[2] + 2 * extra), grid.affine @ shift)
    whole = resample_labels(source, longer, chain)
    return whole, whole[..., extra : extra + grid.shape[2]]


def _counts(image: Array) -> dict[int, int]:
    indices, counts = np.unique(image[image != 0], return_counts=True)
    return dict(zip(indices.tolist(), counts.tolist(), strict=True))


def _check_overlap(out: Stage, labels: Labels, labelled: Array, masks: Masks) -> bool:
    """Refuse labels that are not on the head. Returns whether they cover the whole brain."""
    # Whole slices may lie outside the field of view; a patch of zeros beside the head is air.
    labelled = labelled & masks.measured.any(axis=(0, 1))
    count = int(labelled.sum()) or 1
    on_head, on_brain = (np.count_nonzero(labelled & m) / count for m in (masks.head, masks.brain))
    # Labels of the whole brain that would fit into it, and yet are not on it, have been moved.
    size = count / (masks.brain.sum() or 1)
    comparable = _COMPARABLE[0] < size < _COMPARABLE[1]
    if on_head < _LEAST_OVERLAP or (comparable and on_brain < _LEAST_OVERLAP):
        raise DataError(
            f"the labels do not overlap the head: {on_head:.0%} of them lie on it in the PET, and "
            f"{on_brain:.0%} on the brain; give labels that are aligned with this scan",
            labels.image,
        )
    if on_brain < _USUAL_OVERLAP:
        out.warn(
            f"only {on_brain:.0%} of the labelled brain lies on the brain that the PET shows; "
            "check the overlay in the report"
        )
    return _COMPARABLE[0] < size < _WHOLE


def _check_placement(out: Stage, labels: Labels, placement: Placement) -> None:
    remedy = "give labels that are aligned with this scan"
    offset = placement.offset()
    misplaced = f"the labels fit the PET best {offset:.0f} mm from where they are"
    if offset >= _MISPLACED:
        raise DataError(f"{misplaced}; {remedy}", labels.image)
    if placement.is_mirrored():
        raise DataError(f"the labels fit the PET better mirrored; {remedy}", labels.image)
    if offset >= _MISPLACED / 2:
        out.warn(f"{misplaced}; check the overlay in the report")

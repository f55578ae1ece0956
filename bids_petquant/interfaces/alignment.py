"""Steps that align the PET, the T1w and the template."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bids_petquant.core.anatomy import tissue
from bids_petquant.core.errors import DataError
from bids_petquant.core.fingerprint import fingerprint
from bids_petquant.dataset.atlas import Atlas, load_atlas
from bids_petquant.dataset.images import Header, read_header, read_labels, read_volume
from bids_petquant.dataset.writing import atomically, locked
from bids_petquant.imaging.resample import Chain, Volume, invert, resample_labels, resample_map
from bids_petquant.interfaces.series import Series
from bids_petquant.interfaces.stage import Stage
from bids_petquant.planning.plan import Anatomy, Labels

if TYPE_CHECKING:
    from bids_petquant.imaging.registration import Registration

_TEMPLATE_VOXEL = 2.0  # mm: maps in a template's space are no finer than this needs
_NIFTI_TEMPLATE = 4  # NIfTI's code for MNI coordinates


@dataclass(frozen=True, eq=False)
class Alignment:
    """Chains that carry images from ``T1w`` and ``template`` to the PET, and from it to spaces."""

    to_pet: dict[str, Chain] = field(default_factory=dict)
    spaces: dict[str, tuple[Header, Chain]] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    labels: Volume | None = None
    """The atlas on its template, with its borders fitted to this T1w."""


def read_atlas(anatomy: Anatomy) -> Atlas:
    assert anatomy.atlas
    return load_atlas(anatomy.atlas, anatomy.atlas_names)


def t1w_to_template(t1w: Path, atlas: Atlas, key: str, cache: Path) -> "Registration":
    """Once for each T1w, however many scans and jobs need it; `key` stands for the atlas."""
    from bids_petquant.imaging.registration import register_t1w_to_template

    path = cache / f"{fingerprint(t1w, key)}.pickle"
    with locked(path):
        if not path.exists():
            try:
                found = register_t1w_to_template(read_volume(t1w), atlas.template, atlas.labels)
            except DataError as error:
                raise DataError(error.message, t1w) from None
            with atomically(path) as partial:
                partial.write_bytes(pickle.dumps(found))
    return pickle.loads(path.read_bytes())


def align_pet(
    out: Stage,
    series: Series,
    anatomy: Anatomy,
    labels: Labels,
    atlas: Atlas | None,
    warp: "Registration | None",
) -> Alignment:
    """Register the PET to the T1w or, with none, to the template."""
    result, picture = Alignment(labels=warp.labels if warp else None), None
    to_t1w: Chain = ()
    if warp:
        result.scores["T1wToTemplate"] = warp.score
    if isinstance(anatomy.to_t1w, Path):
        from bids_petquant.imaging.itk import load_itk_transform

        to_t1w = load_itk_transform(anatomy.to_t1w)
    elif anatomy.to_t1w == "register":
        assert anatomy.t1w
        picture = read_volume(anatomy.t1w)
        rigid = _pet_to_t1w(series, picture, labels, atlas, warp)
        to_t1w, result.scores["PETToT1w"] = rigid.forward, rigid.score
    result.to_pet["T1w"] = invert(to_t1w)
    if atlas and warp:
        to_template = warp.forward + to_t1w
        result.to_pet["template"] = invert(to_t1w) + warp.backward
    elif atlas:
        from bids_petquant.imaging.registration import register_pet_to_template

        direct = register_pet_to_template(_pet_image(series), atlas.template, atlas.labels)
        to_template, result.to_pet["template"] = direct.forward, direct.backward
        picture, result.scores["PETToTemplate"] = atlas.template, direct.score
    if picture:
        origin = "T1w" if "PETToT1w" in result.scores else "template"
        overlay = np.nan_to_num(resample_map(picture, series.grid, result.to_pet[origin]))
        sidecar = {"Description": f"The {origin} on the PET's grid", "Registration": result.scores}
        out.image("T1w", overlay, series.header, sidecar, desc="coreg")
    for space in anatomy.spaces:
        if space in anatomy.transforms:
            from bids_petquant.imaging.itk import load_itk_transform

            transform, grid = anatomy.transforms[space]
            result.spaces[space] = read_header(grid), load_itk_transform(transform) + to_t1w
        elif space == "T1w" and anatomy.t1w:
            result.spaces[space] = read_header(anatomy.t1w), to_t1w
        elif atlas:
            steps = np.maximum(np.round(_TEMPLATE_VOXEL / atlas.template.voxel_size), 1)
            coarse = atlas.template.cropped(tuple(slice(None, None, int(n)) for n in steps)).grid
            result.spaces[space] = Header(coarse, 1, _NIFTI_TEMPLATE), to_template
    return result


def _pet_image(series: Series) -> Volume:
    from bids_petquant.imaging.registration import registration_image

    return registration_image(series.data, series.grid.affine, series.timeline.frames)


def _pet_to_t1w(
    series: Series, t1w: Volume, labels: Labels, atlas: Atlas | None, warp: "Registration | None"
) -> "Registration":
    from bids_petquant.imaging.registration import register_pet_to_t1w

    if labels.image and labels.lies_on == "T1w":
        own = read_labels(labels.image)
        brain = [index for index, name in labels.names.items() if tissue(name) != "other"]
        found = resample_labels(Volume(own.data * np.isin(own.data, brain), own.affine), t1w.grid)
    else:
        assert atlas and warp
        found = resample_labels(warp.labels or atlas.labels, t1w.grid, warp.backward)
    return register_pet_to_t1w(_pet_image(series), t1w, Volume(found, t1w.affine))

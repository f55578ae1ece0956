"""A PET image registered to the same head's T1w, or straight to a template."""

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.masks import mean_image
from bids_petquant.imaging.registration.filters import repeatable
from bids_petquant.imaging.registration.linear import AFFINE, RIGID
from bids_petquant.imaging.registration.phantom import Phantom
from bids_petquant.imaging.registration.quality import Registration, check_pose, check_score, usable
from bids_petquant.imaging.registration.tissues import make_head
from bids_petquant.imaging.registration.warp import Level, invert_field
from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_FADE = 20.0
"""Minutes in which a frame's weight halves. Early uptake follows blood flow, which outlines grey
matter for any tracer; late uptake may show one nucleus, or white matter, or bone."""

_FIRST_PASS = 1.0
"""Minutes after injection in which vessels outshine the brain."""

_LEVELS = (
    Level(spacing=5.0, steps=25, window=15.0, fluid=14.0, elastic=4.0),
    Level(spacing=3.0, steps=25, window=12.0, fluid=10.0, elastic=2.5),
)

_LEAST_T1W_SCORE, _LEAST_TEMPLATE_SCORE = 0.4, 0.35
"""Between the scores of noisy single frames, and those of noise and false poses."""

_CLEAR_LEAD, _OTHER_HEAD = 0.03, 2.4
"""The score by which a head beats its mirror image, and the mm by which two people's differ."""

_ADVICE = (
    "check that {} with a true orientation in the header, or give labels on the PET with "
    "--derivatives"
)
_TO_T1W = "the PET to the T1w", _ADVICE.format("both show the same person's brain,")
_TO_TEMPLATE = "the PET to the template", _ADVICE.format("it shows a human brain")


def registration_image(data: Array, affine: Array, frames: Frames) -> Volume:
    """The mean of ``(X, Y, Z, n_frames)`` data that shows the anatomy best, for any tracer."""
    used = frames.mid >= min(_FIRST_PASS, frames.mid[-1])
    weights = frames.duration * 0.5 ** ((frames.mid - frames.mid[used][0]) / _FADE) * used
    return Volume(mean_image(data, weights), affine)


@repeatable
def register_pet_to_t1w(pet: Volume, t1w: Volume, anatomy: Volume) -> Registration:
    """Rigid. `anatomy` is any label image on the T1w's grid that wraps the brain."""
    phantom = Phantom(usable(pet, "PET"), make_head(t1w, anatomy))
    fit = phantom.register(RIGID)
    check_pose(fit, *_TO_T1W)
    score = phantom.score(fit.matrix)
    check_score(score, _LEAST_T1W_SCORE, *_TO_T1W)
    _check_same_head(phantom, fit.matrix, score)
    return Registration((fit.matrix,), (np.linalg.inv(fit.matrix),), score)


@repeatable
def register_pet_to_template(pet: Volume, template: Volume, labels: Volume) -> Registration:
    """Affine, then a smooth warp to a picture of this tracer drawn on the template's `labels`."""
    phantom = Phantom(usable(pet, "PET"), make_head(template, labels))
    fit = phantom.register(AFFINE)
    check_pose(fit, *_TO_TEMPLATE)
    score = phantom.score(fit.matrix)
    check_score(score, _LEAST_TEMPLATE_SCORE, *_TO_TEMPLATE)
    field = phantom.warp(fit.matrix, _LEVELS)
    backward = (np.linalg.inv(fit.matrix), invert_field(field))
    return Registration((field, fit.matrix), backward, score)


def _check_same_head(phantom: Phantom, matrix: Array, score: float) -> None:
    """Any two brains match fairly well, but only the same one matches better than its mirror image.

    A symmetric head cannot show that, so another person is suspected only if the shape differs too.
    """
    mirror = phantom.mirrored()
    lead = score - mirror.score(mirror.register(RIGID).matrix)
    if lead > _CLEAR_LEAD:
        return
    field = phantom.warp(matrix, _LEVELS[:1])
    inside = linear(phantom.distance, np.linalg.inv(phantom.grid.affine), field.grid.points()) < 0
    misfit = np.sqrt(np.mean(np.sum(field.data[inside] ** 2, axis=1)))
    what, advice = _TO_T1W
    if lead < -2 * _CLEAR_LEAD:
        raise DataError(
            f"registering {what} failed: it fits better with left and right swapped "
            f"(score {score - lead:.2f} against {score:.2f}); {advice}"
        )
    if misfit > _OTHER_HEAD:
        raise DataError(
            f"registering {what} failed: the brains differ in shape by {misfit:.1f} mm; {advice}"
        )

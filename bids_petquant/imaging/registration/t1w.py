"""A T1w image registered to a template."""

import numpy as np

from bids_petquant.imaging.registration.filters import crop_to, repeatable, smooth
from bids_petquant.imaging.registration.linear import AFFINE, SCALED, Model, align, make_model
from bids_petquant.imaging.registration.quality import (
    Registration,
    check_pose,
    check_score,
    detail_score,
    usable,
)
from bids_petquant.imaging.registration.search import TEMPLATE_SCALES, find_head
from bids_petquant.imaging.registration.tissues import Head, make_head
from bids_petquant.imaging.registration.warp import Level, invert_field, warp
from bids_petquant.imaging.resample import Volume

_RIM = 3.0
"""Millimetres around the brain that are compared: they are dark with or without a skull."""

_LEVELS = (
    Level(spacing=6.0, steps=30, window=12.0, fluid=10.0, elastic=3.0),
    Level(spacing=3.5, steps=40, window=7.0, fluid=5.0, elastic=1.8),
    Level(spacing=2.0, steps=25, window=4.0, fluid=3.0, elastic=1.0),
)

LEAST_SCORE = 0.3
"""Of the affine stage, since a warp can make almost anything look alike."""

_WHAT = "the T1w to the template"
_ADVICE = (
    "check that it is a T1-weighted human head with a true orientation in its header, or give "
    "labels with --derivatives or --fs-subjects-dir"
)


@repeatable
def register_t1w_to_template(t1w: Volume, template: Volume, labels: Volume) -> Registration:
    """Affine, then nonlinear. `labels` lie on the template's grid and show where its brain is.

    Only the brain is compared, so neck, face and skull may be there or not.
    """
    t1w, head = usable(t1w, "T1w"), make_head(template, labels)
    coarse, fine = smooth(t1w, 4.0, 4.0), smooth(t1w, 2.0, 2.0)
    mask = head.distance < _RIM
    fit = find_head(coarse, head.t1w, mask, _model(head, 4.0), SCALED, TEMPLATE_SCALES)
    check_pose(fit, _WHAT, _ADVICE)
    fit = align(coarse, _model(head, 4.0), fit.matrix, AFFINE, tolerance=0.1)
    fit = align(fine, _model(head, 2.0), fit.matrix, AFFINE, tolerance=0.1)
    check_pose(fit, _WHAT, _ADVICE)
    inside = smooth(Volume(head.distance, head.t1w.affine), 2.0, 3.0).data < -3
    score = detail_score(fine, fit.matrix, smooth(head.t1w, 2.0, 3.0), inside)
    check_score(score, LEAST_SCORE, _WHAT, _ADVICE)
    reference, mask = (
        crop_to(Volume(data, head.t1w.affine), mask, 4.0) for data in (head.t1w.data, mask)
    )
    field = warp(t1w, reference, mask.data, fit.matrix, _LEVELS)
    backward = (np.linalg.inv(fit.matrix), invert_field(field))
    return Registration((field, fit.matrix), backward, score)


def _model(head: Head, sigma: float) -> Model:
    """The template blurred by `sigma` mm, in blocks wide enough to hold several edges."""
    image = smooth(head.t1w, sigma, 1.5 * sigma)
    distance = smooth(Volume(head.distance, head.t1w.affine), sigma, 1.5 * sigma).data
    return make_model(image.data[None], distance < _RIM, image.affine, 9 * sigma)

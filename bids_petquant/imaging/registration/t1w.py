"""A T1w image registered to a template."""

import numpy as np

from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import repeatable, smooth
from bids_petquant.imaging.registration.linear import AFFINE, SCALED, Model, align, make_model
from bids_petquant.imaging.registration.quality import (
    Registration,
    check_pose,
    check_score,
    detail_score,
    usable,
)
from bids_petquant.imaging.registration.relabel import relabel, repaint
from bids_petquant.imaging.registration.search import TEMPLATE_SCALES, find_head
from bids_petquant.imaging.registration.tissues import FINEST, Head, make_head, smooth_ratio
from bids_petquant.imaging.registration.warp import Level, invert_field, warp
from bids_petquant.imaging.resample import Volume, resample_map
from bids_petquant.imaging.separable import bounding_box
from bids_petquant.kinetics.fit import Array

_RIM = 3.0
"""Millimetres around the brain that are compared: they are dark with or without a skull."""

_LEVELS = (
    Level(spacing=6.0, steps=30, window=12.0, fluid=10.0, elastic=3.5),
    Level(spacing=3.5, steps=40, window=7.0, fluid=5.0, elastic=2.0),
    Level(spacing=2.0, steps=20, window=4.0, fluid=3.0, elastic=1.1),
    Level(spacing=1.5, steps=10, window=3.0, fluid=2.8, elastic=0.9),
)

_REPAINTED = 2.0
"""From this spacing in mm the fit is close enough to learn the subject's own contrast."""

_LEAST_SCORE = 0.3
"""Of the affine stage, since a warp can make almost anything look alike."""

_WHAT = "the T1w to the template"
_ADVICE = (
    "check that it is a T1-weighted human head with a true orientation in its header, or give "
    "labels with --derivatives or --fs-subjects-dir"
)


@repeatable
def register_t1w_to_template(t1w: Volume, template: Volume, labels: Volume) -> Registration:
    """Affine, then nonlinear. `labels` lie on the template's grid and show where its brain is.

    Only the brain is compared, so neck, face and skull may be there or not. The result's own
    `labels` fit this head more closely than those given.
    """
    t1w, head = smooth(usable(t1w, "T1w"), 0.0, FINEST), make_head(template, labels)
    coarse, fine = smooth(t1w, 4.0, 4.0), smooth(t1w, 2.0, 2.0)
    mask = head.distance < _RIM
    fit = find_head(coarse, head.t1w, mask, _model(head, 4.0), SCALED, TEMPLATE_SCALES)
    check_pose(fit, _WHAT, _ADVICE)
    fit = align(coarse, _model(head, 4.0), fit.matrix, AFFINE, tolerance=0.1)
    fit = align(fine, _model(head, 2.0), fit.matrix, AFFINE, tolerance=0.1)
    check_pose(fit, _WHAT, _ADVICE)
    expected = smooth(head.t1w, 2.0, 3.0)
    score = detail_score(fine, fit.matrix, expected, head.distance_on(expected.grid) < -3)
    check_score(score, _LEAST_SCORE, _WHAT, _ADVICE)
    field, fitted = _warp(_unbiased(t1w, fine, head, fit.matrix), head, fit.matrix)
    backward = (np.linalg.inv(fit.matrix), invert_field(field))
    return Registration((field, fit.matrix), backward, score, fitted)


def _warp(t1w: Volume, head: Head, matrix: Array) -> tuple[Volume, Volume]:
    """The field that completes `matrix`, and the labels fitted to what it leaves."""
    box = bounding_box(head.distance < _RIM, 4 / head.t1w.voxel_size)
    template, labels, distance = head.t1w.cropped(box), head.labels[box], head.distance[box]
    mask = distance < _RIM

    def compared(field: Volume) -> tuple[Volume, Array]:
        """The template as this scanner would show it, and the subject warped onto it."""
        subject = resample_map(t1w, template.grid, (field, matrix))
        seen = np.isfinite(subject)
        expected = repaint(template, labels, subject, mask & seen)
        subject = np.where(seen, subject, expected.data)
        return expected, subject / smooth_ratio(subject, expected, distance < -_RIM)

    field = warp(t1w, template, mask, matrix, _LEVELS[0], None)
    for level in _LEVELS[1:]:
        reference = compared(field)[0] if level.spacing <= _REPAINTED else template
        field = warp(t1w, reference, mask, matrix, level, field)
    expected, subject = compared(field)
    fitted = relabel(expected, labels, subject, (distance < 0) | (labels > 0))
    return field, Volume(fitted, template.affine)


def _unbiased(t1w: Volume, smoothed: Volume, head: Head, matrix: Array) -> Volume:
    """`t1w` divided by its smooth ratio to the template, taken mostly from white matter."""
    template = smooth(head.t1w, 2.0, 3.0)
    points = template.grid.points()
    found = linear(smoothed.data, np.linalg.inv(smoothed.affine) @ matrix, points, margin=0)
    weight = (head.distance_on(template.grid) < -2) * np.isfinite(found)
    weight = weight * (template.data / template.data.max()) ** 2
    bias = smooth_ratio(np.nan_to_num(found), template, weight)
    to_bias = np.linalg.inv(matrix @ template.affine)
    return Volume(t1w.data / linear(bias, to_bias, t1w.grid.points()), t1w.affine)


def _model(head: Head, sigma: float) -> Model:
    """The template blurred by `sigma` mm, in blocks wide enough to hold several edges."""
    image = smooth(head.t1w, sigma, 1.5 * sigma)
    mask = head.distance_on(image.grid) < _RIM
    return make_model(image.data[None], mask, image.affine, 9 * sigma)

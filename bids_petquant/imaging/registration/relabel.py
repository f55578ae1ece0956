"""A template repainted in a subject's contrast, and its labels fitted to the subject's folds."""

import numpy as np

from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array

_REACH = 3.0
"""Millimetres that a border may move: about the thickness of cortex."""

_CONTRAST = 0.25
"""The difference between grey and white matter in a T1w, over the brain's median."""

_RELUCTANCE, _PER_MM = 0.15, 0.25
"""What a change of label costs, in squared `_CONTRAST`: so much, plus this times its mm, squared.
At 1 mm it takes half the contrast, which noise does not reach."""


def repaint(template: Volume, labels: Array, subject: Array, mask: Array) -> Volume:
    """The template with the mean of each label, and the depth of its texture, as in `subject`.

    All lie on one grid; `subject` has been warped to it, and is compared within `mask`.
    """
    kinds = np.searchsorted(indices := np.unique(labels), labels)
    used, sizes = kinds[mask], np.bincount(kinds[mask], minlength=len(indices))
    own, theirs = (
        (np.bincount(used, data[mask], len(indices)) / np.maximum(sizes, 1)).astype(np.float32)
        for data in (template.data, subject)
    )
    texture = template.data - own[kinds]
    depth = texture[mask] @ (subject[mask] - theirs[used]) / (texture[mask] @ texture[mask] or 1)
    return Volume(theirs[kinds] + depth * texture, template.affine)


def relabel(expected: Volume, labels: Array, subject: Array, mask: Array) -> Array:
    """Give a voxel of `mask` the label of a near one that `expected` shows to be more like it.

    No smooth warp matches one person's gyri and widened sulci to an average. This moves fluid out
    of cortex, and the border of grey and white matter to where it is seen. Where `subject` looks as
    expected nothing changes.
    """
    unit = _CONTRAST * np.median(subject[mask])
    cost = np.where(mask, (subject - expected.data) / unit, 0) ** 2
    doubtful = np.array(np.nonzero(cost > _RELUCTANCE))
    values, best, chosen = (data[*doubtful] for data in (subject, cost, labels))
    reach = (_REACH / expected.voxel_size).astype(int)
    offsets = np.argwhere(np.ones(2 * reach + 1)) - reach
    last = np.array(labels.shape)[:, None] - 1
    for offset in offsets:
        if not 0 < (length := np.linalg.norm(offset * expected.voxel_size)) <= _REACH:
            continue
        there = np.ravel_multi_index(np.clip(doubtful + offset[:, None], 0, last), labels.shape)
        other = ((values - expected.data.take(there)) / unit) ** 2
        other += _RELUCTANCE + (_PER_MM * length) ** 2
        better = other < best
        best[better], chosen[better] = other[better], labels.take(there[better])
    result = labels.copy()
    result[*doubtful] = chosen
    return result

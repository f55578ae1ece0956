"""Slices of an image with outlines on them, drawn straight to pixels."""

from bids_petquant.kinetics.fit import Array


def bounding_box(inside: Array, margin: Array) -> tuple[slice, ...]:
    """The box around the true voxels, wider by `margin` voxels; the whole image if none is."""
    box = []
    for axis, extra in enumerate(margin.astype(int)):
        seen = inside.any(axis=tuple({0, 1, 2} - {axis}))
        start, stop = seen.argmax(), len(seen) - seen[::-1].argmax()
        box.append(slice(max(start - extra, 0), min(stop + extra, len(seen))))
    return tuple(box)

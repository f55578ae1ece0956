"""Slices of an image with outlines on them, drawn straight to PNG.

Axes are RAS, so the participant's left is on the left.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.page import join

_COLOURS = ("#ff8c00", "#00b4ff", "#1fd13f", "#ff3fb4", "#ffe100", "#a273ff", "#ff3b3b")
AXIAL, CORONAL, SAGITTAL = 2, 1, 0
"""Each plane, by the axis that it cuts."""

_ROW_PIXELS = 1000  # about the page's width, so that an outline is one pixel wide
_BRIGHTEST = 200  # of 255: outlines would be lost on white
_PALETTE = bytes.fromhex("000000" + "".join(colour[1:] for colour in _COLOURS))
_TILE = Markup(
    '<div class="tile" style="flex:{} 1 0"><img alt="{} view" src="{}"><img alt="" src="{}">'
    "<b>{}</b><b>{}</b></div>"
)


class Cut(NamedTuple):
    """One slice or, with no index to cut at, the maximum along the axis."""

    axis: int
    at: int | None = None


def cuts_through(inside: Array, axis: int, *shares: float) -> list[Cut]:
    """The slices that have the given shares of the true voxels before them."""
    counts = np.count_nonzero(inside, axis=tuple({0, 1, 2} - {axis})).cumsum()
    return [Cut(axis, int(np.searchsorted(counts, share * counts[-1]))) for share in shares]


def mosaic(
    image: Volume, outlined: Array, rows: Sequence[Sequence[Cut]], key: Mapping[int, str]
) -> Markup:
    """Rows of grey slices, with each value of `outlined` but zero outlined in its own colour.

    `key` names the values that the legend explains.
    """
    shown = np.concatenate([_plane(image.data, cut).ravel() for row in rows for cut in row])
    white = float(np.percentile(shown[shown > 0], 99.7)) if (shown > 0).any() else 1.0
    size = image.voxel_size
    blocks = []
    for row in rows:
        extents = [np.delete(image.data.shape * size, cut.axis) for cut in row]
        scale = _ROW_PIXELS / sum(width for width, _ in extents)
        tiles = [
            _tile(image, outlined, cut, white, np.ceil(extent * scale).astype(int))
            for cut, extent in zip(row, extents, strict=True)
        ]
        blocks.append(Markup('<div class="planes">{}</div>').format(join(tiles)))
    entry = Markup('<span><i class="line" style="color:{}"></i>{}</span>')
    colours = {value: _COLOURS[(value - 1) % len(_COLOURS)] for value in key}
    legend = join(entry.format(colours[value], name) for value, name in key.items())
    block = Markup('<div class="screen">{}<div class="legend">{}</div></div>')
    return block.format(join(blocks), legend)


def _plane(data: Array, cut: Cut) -> Array:
    """Rows from the top down."""
    plane = data.max(cut.axis) if cut.at is None else np.moveaxis(data, cut.axis, 0)[cut.at]
    return plane.T[::-1]


def _tile(image: Volume, outlined: Array, cut: Cut, white: float, pixels: Array) -> Markup:
    """The slice at its own resolution, which the browser enlarges, under finer outlines."""
    grey = np.rint(np.clip(_plane(image.data, cut) / white, 0, 1) * _BRIGHTEST)
    coarse = Image.fromarray(_plane(outlined, cut).astype(np.int32))
    labels = np.asarray(coarse.resize(tuple(pixels.tolist()), Image.Resampling.NEAREST))
    codes = _edges(labels) * (1 + (labels - 1) % len(_COLOURS))
    lines = Image.fromarray(codes.astype(np.uint8))
    lines.putpalette(_PALETTE)
    lines.info["transparency"] = 0
    picture = Image.fromarray(grey.astype(np.uint8))
    picture.thumbnail(lines.size)
    pictures = map(_embedded, (picture, lines))
    name = ("Sagittal", "Coronal", "Axial")[cut.axis]
    return _TILE.format(pixels[0], name, *pictures, *("PA" if cut.axis == SAGITTAL else "LR"))


def _embedded(picture: Image.Image) -> str:
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()


def _edges(labels: Array) -> Array:
    """The pixels of each label that touch another label."""
    padded = np.pad(labels, 1, mode="edge")
    neighbours = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return (labels > 0) & np.any([labels != other for other in neighbours], axis=0)

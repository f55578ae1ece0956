"""Maps packed for the page's viewer (``assets/viewer.js``): cropped, one byte a voxel, deflated."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from bids_petquant.core.errors import DataError
from bids_petquant.dataset.images import read_frames, read_header, same_grid
from bids_petquant.imaging.resample import Grid
from bids_petquant.imaging.separable import bounding_box
from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.page import guarded, join, widget

# A noisy voxel costs up to a byte of the page. A brain has 200,000 voxels of 2 mm.
_VOXELS_IN_A_MAP = 250_000
_VOXELS_IN_ALL_MAPS = 1_500_000
_MARGIN_MM = 6.0
_EVEN_LEVELS, _TAIL_LEVELS = 151, 52  # within the colour range, and on each side: 255 in all
_BRIGHTEST, _GREY_STEP = 200, 8  # of 255: the background is dim and coarse


class Layer(NamedTuple):
    """One map. Voxels that are NaN are left clear."""

    name: str
    path: Path
    quantity: str = ""
    unit: str = ""
    signed: bool = False
    """Whether colours diverge from zero, as suits a difference."""
    scale: str | None = None
    """Layers with the same scale take the colour range of the first of them."""


class _Sampling(NamedTuple):
    """The voxels of `grid` that the page holds, by their indices along each axis."""

    grid: Grid
    indices: list[Array]

    def read(self, path: Path) -> Array:
        if not same_grid(read_header(path).grid, self.grid):
            raise DataError("is not on the grid of the other maps", path)
        (data,) = read_frames(path)
        return data[np.ix_(*self.indices)]


def map_viewer(
    layers: Sequence[Layer],
    mask: Path | None = None,
    background: Path | None = None,
    labels: Path | None = None,
    names: Mapping[int, str] | None = None,
) -> Markup:
    """Three planes through 3-D images that share a grid, cropped to `mask` or to the first map.

    `labels` and their `names` tell the reader which region the cursor is in. A map that cannot be
    read is replaced by a note, and the others are shown.
    """
    source = mask or layers[0].path
    (data,) = read_frames(source)
    inside = data > 0 if mask else np.isfinite(data)
    if not inside.any():
        raise DataError("has no voxel to show", source)
    sampling = _sample(read_header(source).grid, inside, len(layers))
    shown = inside[np.ix_(*sampling.indices)] if mask else True
    ranges: dict[str, tuple[float, float]] = {}
    packed = []

    def add(layer: Layer) -> Markup:
        values = np.where(shown, sampling.read(layer.path), np.nan)
        window = ranges.setdefault(layer.scale or layer.name, _colour_range(values, layer.signed))
        fields = {key: getattr(layer, key) for key in ("name", "quantity", "unit", "signed")}
        packed.append(fields | {"range": window} | _quantise(values, *window))
        return Markup()

    failures = join([guarded(f"The map {layer.name}", add, layer) for layer in layers])
    if not packed:
        return failures
    content: dict[str, Any] = {
        "indices": [axis.tolist() for axis in sampling.indices],
        "affine": sampling.grid.affine.tolist(),
        "layers": packed,
    }
    if background:
        content["background"] = _grey(sampling.read(background))
    if labels:
        content["regions"] = _regions(sampling.read(labels), names or {})
    return widget("viewer", content) + failures


def _sample(grid: Grid, inside: Array, n_layers: int) -> _Sampling:
    """The box around `inside`, thinned to the page's budget from the finest axis on.

    Voxels are left out and not averaged, so that each value, and the noise, is the map's own.
    """
    size = np.asarray(grid.voxel_size)
    box = bounding_box(inside, _MARGIN_MM / size)
    excess = np.count_nonzero(inside) / min(_VOXELS_IN_A_MAP, _VOXELS_IN_ALL_MAPS / n_layers)
    spacing = size.min()
    while np.maximum(spacing / size, 1).prod() < excess:
        spacing *= 1.02
    steps = np.maximum(spacing / size, 1)
    within = [np.arange(n)[part] for n, part in zip(grid.shape, box, strict=True)]
    kept = [
        a[np.arange(0, len(a), step).astype(int)] for a, step in zip(within, steps, strict=True)
    ]
    return _Sampling(grid, kept)


def _colour_range(values: Array, signed: bool) -> tuple[float, float]:
    """A range from zero, or about it, that a few wild voxels do not stretch."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    high, highest = np.percentile(sizes, (99.5, 99.9)) if sizes.size else (1, 1)
    top = float(f"{min(highest, 1.25 * high):.2g}")
    return (-top if signed else 0.0), top


def _quantise(values: Array, low: float, high: float) -> dict[str, Any]:
    """Each voxel as the nearest of 255 levels, counted from 1; 0 is NaN.

    The levels are even within the colour range and grow apart beyond it, to the extreme values.
    """
    finite = np.isfinite(values)
    found = values[finite]
    levels, step = np.linspace(low, high, _EVEN_LEVELS, retstep=True)
    below = np.geomspace(step, max(low - found.min(initial=low), step), _TAIL_LEVELS)
    above = np.geomspace(step, max(found.max(initial=high) - high, step), _TAIL_LEVELS)
    levels = np.concatenate([low - below[::-1], levels, high + above])
    codes = np.zeros(values.shape, np.uint8)
    codes[finite] = 1 + np.searchsorted((levels[1:] + levels[:-1]) / 2, found)
    return {"levels": [float(f"{level:.4g}") for level in levels], "codes": _pack(codes)}


def _grey(values: Array) -> str:
    scaled = np.clip(np.nan_to_num(values) / _colour_range(values, False)[1], 0, 1)
    return _pack(_GREY_STEP * np.rint(scaled * (_BRIGHTEST // _GREY_STEP)).astype(np.uint8))


def _regions(labels: Array, names: Mapping[int, str]) -> dict[str, Any]:
    found = np.unique(labels)
    return {
        "names": [names.get(index, "") for index in found.tolist()],
        "codes": _pack(np.searchsorted(found, labels).astype("<u2")),
    }


def _pack(codes: Array) -> str:
    """Each code's difference from its neighbour is small, and so deflates well."""
    steps = np.diff(codes.ravel("F"), prepend=codes.dtype.type(0))
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(deflate.compress(steps.tobytes()) + deflate.flush()).decode()

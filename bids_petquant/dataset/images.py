"""Reading NIfTI images. Axes are turned to the nearest RAS here, and back when writing."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel import orientations
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from bids_petquant.core.errors import DataError
from bids_petquant.dataset.limits import MAX_FRAMES, MAX_VALUES, MAX_VOXELS
from bids_petquant.dataset.text import reading
from bids_petquant.imaging.resample import Grid, Volume
from bids_petquant.kinetics.fit import Array

_VOXEL_MM = (0.05, 30.0)  # beyond these, the header cannot be in millimetres
_MM = {"meter": 1000.0, "micron": 0.001}
_BROKEN: tuple[type[Exception], ...] = (
    ImageFileError,
    HeaderDataError,
    WrapStructError,
    igzip.BadGzipFile,
    cast(type[Exception], isal_zlib.error),
    zlib.error,
    EOFError,
)
_BAD_HEADER: tuple[type[Exception], ...] = (*_BROKEN, ValueError)
_BAD_DATA: tuple[type[Exception], ...] = (*_BROKEN, OSError)
_CUT_OFF = "the image is cut off or damaged; copy or download it again"


@dataclass(frozen=True, eq=False)
class Header:
    """An image as it is stored."""

    stored: Grid
    n_frames: int
    code: int
    """NIfTI's code for the affine's space; 0 if the file states no orientation."""

    @property
    def _turn(self) -> Array:
        return orientations.io_orientation(self.stored.affine)

    @property
    def grid(self) -> Grid:
        """The grid with its axes turned to RAS."""
        shape, affine = self.stored.shape, self.stored.affine
        x, y, z = (shape[axis] for axis in np.argsort(self._turn[:, 0]))
        return Grid((x, y, z), affine @ orientations.inv_ornt_aff(self._turn, shape))

    def to_ras(self, data: Array) -> Array:
        return orientations.apply_orientation(data, self._turn)

    def to_stored(self, data: Array) -> Array:
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._turn)
        return orientations.apply_orientation(data, back)


def same_grid(one: Grid, other: Grid) -> bool:
    return one.shape == other.shape and np.allclose(one.affine, other.affine, atol=1e-3)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, IO[bytes]]]:
    """The image, reading from a stream that is several times faster than the standard gzip."""
    opener = igzip.open if path.suffix in (".gz", ".mgz") else open
    with reading(path):
        if not path.stat().st_size:
            raise DataError("the image is an empty file; fetch or copy it again", path)
        try:
            kind = type(nib.load(path))
        except _BAD_HEADER as error:
            path.open("rb").close()
            raise DataError(
                "is not a NIfTI image, or its header is damaged; a failed download leaves such "
                "a file",
                path,
            ) from error
        with opener(path, "rb") as stream:
            try:
                yield kind.from_stream(stream), cast(IO[bytes], stream)
            except _BAD_DATA as error:
                if getattr(error, "errno", None):
                    raise
                raise DataError(_CUT_OFF, path) from None


def _header(image: Any, path: Path) -> Header:
    shape = [int(n) for n in (*image.shape, 1)]
    voxels, frames = int(np.prod(shape[:3], dtype=object)), int(np.prod(shape[3:], dtype=object))
    if len(shape) < 4 or min(shape) < 1 or frames != max(shape[3:]):
        raise DataError(f"has the shape {image.shape}; give a 3-D or 4-D image", path)
    if voxels > MAX_VOXELS or frames > MAX_FRAMES or voxels * frames > MAX_VALUES:
        raise DataError(
            f"has the shape {image.shape}, past the limits of {MAX_VOXELS:,} voxels, "
            f"{MAX_FRAMES:,} frames and {MAX_VALUES:,} values; crop it to the head",
            path,
        )
    if image.get_data_dtype().kind not in "iuf":
        raise DataError(f"holds {image.get_data_dtype()} values; give real numbers", path)
    affine, code = np.array(image.affine, float), 1
    if isinstance(image.header, nib.Nifti1Header):
        code = int(image.header["sform_code"] or image.header["qform_code"])
        units = nib.nifti1.unit_codes.label.get(int(image.header["xyzt_units"]) % 8)
        affine[:3] *= _MM.get(units, 1.0)
    size = nib.affines.voxel_sizes(affine)
    plausible = np.isfinite(affine).all() and _VOXEL_MM[0] < min(size) <= max(size) < _VOXEL_MM[1]
    if not (plausible and abs(np.linalg.det(affine[:3, :3])) > 0.5 * size.prod()):
        raise DataError(f"its header gives voxels of {size.round(4)} mm; mend the affine", path)
    return Header(Grid((shape[0], shape[1], shape[2]), affine), frames, code)


def read_header(path: Path) -> Header:
    """The header of an image that is whole and within the limits. No voxel is loaded."""
    with _opened(path) as (image, stream):
        header = _header(image, path)
        data = image.dataobj
        needed = (
            data.offset + int(np.prod(header.stored.shape)) * header.n_frames * data.dtype.itemsize
        )
        if path.suffix == ".gz":
            with path.open("rb") as raw:
                raw.seek(-4, 2)
                stated = int.from_bytes(raw.read(), "little")
            # A gzip file ends with its size, unless it is cut off or made of several parts.
            whole = stated == needed % 2**32 or stream.seek(needed) == needed
        else:
            whole = path.suffix == ".mgz" or path.stat().st_size >= needed
    if not whole:
        raise DataError(_CUT_OFF, path)
    return header


def read_frames(path: Path) -> Iterator[Array]:
    """Each frame in RAS order, decompressing once and holding one frame at a time."""
    with _opened(path) as (image, stream):
        header = _header(image, path)
        data = image.dataobj.reshape((*header.stored.shape, header.n_frames))
        for frame in range(header.n_frames):
            try:
                values = data[..., frame]
            except ValueError:
                raise EOFError from None
            yield header.to_ras(values)
        stream.read()  # gzip checks its sum at the end


def read_volume(path: Path) -> Volume:
    """A 3-D image, with zero for values that are not finite."""
    header = read_header(path)
    if header.n_frames != 1:
        raise DataError(f"has {header.n_frames} volumes; give one 3-D image", path)
    (data,) = read_frames(path)
    data = data.astype(data.dtype.newbyteorder("="))
    return Volume(np.nan_to_num(data, copy=False, posinf=0, neginf=0), header.grid.affine)


def read_labels(path: Path) -> Volume:
    """A label image, however its whole numbers are stored."""
    volume = read_volume(path)
    if volume.data.dtype.kind != "f":
        return Volume(volume.data.astype(np.int32), volume.affine)
    whole = np.rint(volume.data)
    # Scaled integers miss whole numbers by a little; interpolated labels miss them by a lot.
    if np.abs(volume.data - whole).max() > 0.2:
        raise DataError(
            "holds values that are not whole numbers; resample labels by nearest neighbour", path
        )
    return Volume(whole.astype(np.int32), volume.affine)


def read_mask(path: Path) -> Volume:
    """A mask of any positive labels, or a probability image cut at one half."""
    volume = read_volume(path)
    return Volume((volume.data >= 0.5).astype(np.int32), volume.affine)

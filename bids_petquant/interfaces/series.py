"""Steps that turn the stored image into one still, calibrated 4-D array in the work folder."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from bids_petquant.core.errors import DataError
from bids_petquant.dataset.images import Header, read_frames, read_header, read_mask, same_grid
from bids_petquant.dataset.timeline import Timeline, build_timeline
from bids_petquant.group.motion import MAX_MOTION
from bids_petquant.imaging.masks import brain_mask, head_mask, mean_image, regrown, solid_parts
from bids_petquant.imaging.resample import Chain, Grid, Volume, resample_labels, resample_map
from bids_petquant.interfaces.stage import Stage
from bids_petquant.kinetics.fit import Array
from bids_petquant.planning.plan import Pet

_FILLED = 5.0  # minutes, after which a patch of exact zeros was out of view, not out of tracer


@dataclass(frozen=True, eq=False)
class Series:
    """``(X, Y, Z, n_frames)`` in Bq/mL, decay-corrected to injection."""

    path: Path
    header: Header
    timeline: Timeline
    always_seen: Array | bool = True
    """False for voxels that moved out of the field of view."""
    poses: tuple[Array, ...] = ()
    """For each other pose that the head had, what takes a point of this image there."""

    @property
    def data(self) -> Array:
        return np.asarray(np.load(self.path, mmap_mode="r"))

    @property
    def grid(self) -> Grid:
        return self.header.grid

    def load_mask(self, path: Path, pose: Chain = ()) -> Array:
        """A user's or PETPrep's mask on this grid, drawn on the head in a `pose`."""
        mask = read_mask(path)
        if same_grid(mask.grid, self.grid) and not pose:
            return mask.data > 0
        return resample_labels(mask, self.grid, pose) > 0


@dataclass(frozen=True, eq=False)
class Masks:
    mean: Array
    measured: Array
    """The field of view."""
    head: Array
    brain: Array


def new_array(path: Path, shape: tuple[int, ...]) -> Array:
    """A float32 array on disk. Its space is claimed now, since a full disk would kill later."""
    array = open_memmap(path, "w+", np.float32, shape, fortran_order=True)
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as stream:
            os.posix_fallocate(stream.fileno(), 0, path.stat().st_size)
    return np.asarray(array)


def frame_timing(pet: Pet) -> Timeline:
    return build_timeline(pet.acquisitions, pet.exclude)


def read_pet(out: Stage, pet: Pet, timeline: Timeline) -> Series:
    """Decompress each run once, onto the first run's grid."""
    header = read_header(pet.files[0])
    series = Series(out.folder / "pet.npy", header, timeline)
    data = new_array(series.path, (*header.grid.shape, len(timeline.frames)))
    missing = np.zeros(header.grid.shape, bool, order="F")
    blank = np.zeros_like(missing)
    levels: list[float] = []
    for path in pet.files:
        grid = read_header(path).grid
        for frame in read_frames(path):
            stored = len(levels)
            if not same_grid(grid, header.grid):
                frame = resample_map(Volume(frame, grid.affine), header.grid)
            used = timeline.used[stored]
            values = (
                data[..., timeline.used[:stored].sum()]
                if used
                else np.empty_like(missing, np.float32)
            )
            with np.errstate(over="ignore", invalid="ignore"):
                np.multiply(frame, np.float32(timeline.scale[stored]), out=values, casting="unsafe")
            if (unknown := ~np.isfinite(values)).any():
                if used and unknown.all():
                    raise DataError(
                        f"frame {stored + 1} holds no numbers; leave it out with --exclude-frames",
                        path,
                    )
                values[unknown] = 0
                missing |= unknown & used
            levels.append(float(values.mean()))
            if (
                used
                and levels[-1]
                and timeline.frames.start[timeline.used[:stored].sum()] > _FILLED
            ):
                blank |= solid_parts(values == 0)
    if missing.any():
        for index in range(data.shape[3]):
            data[..., index][missing] = 0
    timeline.check_injection(np.array(levels))
    return replace(series, always_seen=~regrown(blank))


def motion_correction(out: Stage, series: Series) -> Series:
    from bids_petquant.imaging.motion import apply_motion, estimate_motion

    data, affine, frames = series.data, series.grid.affine, series.timeline.frames
    motion = estimate_motion(data, affine, frames)
    sidecar = {
        "Description": "Head motion in each frame: translations in mm, rotations in radians",
        **frame_fields(series.timeline),
    }
    table = motion.table()
    out.table("timeseries", table, sidecar, desc="confounds")
    if (jumps := np.nan_to_num(table["framewise_displacement"])).max() > MAX_MOTION:
        frame = series.timeline.numbers[jumps.argmax()]
        out.warn(
            f"the framewise displacement is {jumps.max():.0f} mm at frame {frame}; "
            "the frames are realigned, but their attenuation correction may no longer fit"
        )
    if not motion.moved.any():
        return series
    # Correcting a copy in place keeps only one image in memory.
    del data
    path = Path(shutil.copyfile(series.path, out.folder / "pet.npy"))
    data = np.asarray(np.load(path, mmap_mode="r+"))
    apply_motion(data, affine, motion, data)
    seen = series.always_seen & motion.always_seen(series.grid)
    poses = tuple(np.unique(motion.matrices[motion.moved], axis=0))
    return replace(series, path=path, always_seen=seen, poses=poses)


def pet_masks(out: Stage, series: Series, given: Path | None) -> Masks:
    """The masks that the mean image shows; the brain's may be `given`."""
    mean = mean_image(series.data, series.timeline.frames.duration)
    out.image("petref", mean, series.header, {"Description": "The scan's mean", "Units": "Bq/mL"})
    size, measured = series.grid.voxel_size, (mean != 0) & series.always_seen
    brain = series.load_mask(given) if given else brain_mask(mean, size)
    head = head_mask(mean, size, every_part=True) | brain
    return Masks(mean, measured, head & measured, brain & measured)


def frame_fields(timeline: Timeline, keep: Array | slice = slice(None)) -> dict[str, Any]:
    """The sidecar fields that describe some of the frames."""
    frames = timeline.frames[keep]
    return {
        "FrameTimesStart": timeline.seconds(frames.start),
        "FrameDuration": np.round(frames.duration * 60, 6),
        "FrameNumbers": timeline.numbers[keep],
        "InjectionStart": timeline.injection,
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": timeline.injection,
    }

"""Steps that turn the stored image into one still, calibrated 4-D array in the work folder."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import write_array_header_1_0

from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import ahead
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


def frame_timing(pet: Pet) -> Timeline:
    return build_timeline(pet.acquisitions, pet.exclude)


def read_pet(out: Stage, pet: Pet, timeline: Timeline) -> Series:
    """Decompress each run once, onto the first run's grid."""
    header = read_header(pet.files[0])
    series = Series(out.folder / "pet.npy", header, timeline)
    values = np.empty(header.grid.shape, np.float32, order="F")
    missing, blank = np.zeros_like(values, bool), np.zeros_like(values, bool)
    starts, levels = iter(timeline.frames.start), []
    with series.path.open("wb") as stream:
        shape = (*values.shape, len(timeline.frames))
        layout = {"descr": values.dtype.str, "fortran_order": True, "shape": shape}
        write_array_header_1_0(stream, layout)
        for stored, (path, frame) in enumerate(ahead(_stored_frames(pet, header.grid))):
            used = timeline.used[stored]
            with np.errstate(over="ignore", invalid="ignore"):
                np.multiply(frame, np.float32(timeline.scale[stored]), out=values, casting="unsafe")
                level = values.mean()
            if not np.isfinite(level):
                unknown = ~np.isfinite(values)
                if used and unknown.all():
                    raise DataError(
                        f"frame {stored + 1} holds no numbers; leave it out with --exclude-frames",
                        path,
                    )
                values[unknown] = 0
                missing |= unknown & used
                level = values.mean(dtype=float)
            levels.append(float(level))
            if used:
                stream.write(values.T.data)
                if next(starts) > _FILLED and level:
                    blank |= solid_parts(values == 0)
    if missing.any():
        for frame in np.load(series.path, mmap_mode="r+").T:
            frame[missing.T] = 0
    timeline.check_injection(np.array(levels))
    return replace(series, always_seen=~regrown(blank))


def _stored_frames(pet: Pet, grid: Grid) -> Iterator[tuple[Path, Array]]:
    for path in pet.files:
        own = read_header(path).grid
        for frame in read_frames(path):
            moved = not same_grid(own, grid)
            yield path, resample_map(Volume(frame, own.affine), grid) if moved else frame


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

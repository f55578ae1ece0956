"""The scans that are timed: carfentanil and FDG, with labels and blood, in three sizes."""

import pickle
from dataclasses import replace

import numpy as np

from bids_petquant.dataset.images import read_frames
from bids_petquant.simulation import Design, add_scan, simulate

_26 = (15,) * 8 + (60,) * 3 + (150,) * 4 + (300,) * 11
_36 = (10,) * 12 + (30,) * 6 + (120,) * 5 + (150,) * 4 + (300,) * 9
SIZES = {
    "small": Design(shape=(64, 72, 56), voxel_size=(3, 3, 3), durations=_26),
    "medium": Design(shape=(128, 128, 63), voxel_size=(2, 2, 2.4), durations=_26),
    "large": Design(shape=(256, 256, 207), voxel_size=(1.22,) * 3, durations=_36, fwhm=3.0),
}
SUBJECTS = {"carfentanil": "cfn", "fdg": "fdg"}


class Study:
    """A dataset on disk, made on first use."""

    def __init__(self, folder, size):
        self.root, self.design = folder / size, SIZES[size]
        self.labels = self.root / "derivatives" / "labels"
        self.title = "×".join(map(str, (*self.design.shape, len(self.design.durations))))

    def pet(self, tracer):
        subject = SUBJECTS[tracer]
        path = self.root / f"sub-{subject}" / "pet" / f"sub-{subject}_pet.nii.gz"
        if not self._truth(tracer).exists():
            noise = 0.1 if tracer == "fdg" else 0.2
            scan = simulate(replace(self.design, tracer=tracer, noise=noise, seed=4242, warp=2))
            add_scan(self.root, scan, {"sub": subject}, blood=True)
            self._truth(tracer).write_bytes(pickle.dumps(replace(scan, image=None)))
        return path

    def truth(self, tracer):
        self.pet(tracer)
        return pickle.loads(self._truth(tracer).read_bytes())

    def _truth(self, tracer):
        return self.root.with_name(f"{self.root.name}-{tracer}.pickle")


def read(study, tracer):
    image = np.empty((*study.design.shape, len(study.design.durations)), np.float32, order="F")
    for index, frame in enumerate(read_frames(study.pet(tracer))):
        image[..., index] = frame
    return image

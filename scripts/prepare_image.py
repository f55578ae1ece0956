"""The image's last build step: fetch the atlas, and compile every kernel by using it.

numba compiles a kernel for each kind of array that it meets, so a small study goes through every
path of the command. If any of them fails, so does the build.
"""

import os
import sys
import tempfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from bids_petquant.cli.environment import prepare_environment
from bids_petquant.cli.main import main

REFERENCE = "LSCLogan LoganRef MRTM1 MRTM2 SRTM SRTM2 SUVR SUV Logan MA1 1TCM 2TCM"
IRREVERSIBLE = "STARE Patlak 2TCM3k"


def fetch_atlas() -> None:
    """The template's licence asks that its notice go with every copy."""
    from bids_petquant.dataset.atlas import default_atlas_files

    folder = default_atlas_files().template.parent
    skeleton = distribution("templateflow").locate_file("templateflow/conf/templateflow-skel.zip")
    with zipfile.ZipFile(str(skeleton)) as archive:
        archive.extract(f"{folder.name}/LICENSE", folder.parent)


def exercise(folder: Path) -> None:
    from bids_petquant.simulation import add_scan, simulate, small_design

    raw = folder / "bids"
    moving = small_design("carfentanil", motion=(4, 2))
    add_scan(raw, simulate(moving, noise_free=True), {"sub": "01"}, blood=True)
    add_scan(raw, simulate(small_design("fdg", fwhm=4.5)), {"sub": "02"}, blood=True)
    labels = f"--derivatives labels={raw / 'derivatives' / 'labels'} --psf-fwhm 4.5"
    for options in (
        f"participant --participant-label 01 {labels} --models {REFERENCE}",
        f"participant --participant-label 02 {labels} --models {IRREVERSIBLE} --pvc gtm",
        "group",
    ):
        # One process at a time: numba's cache is not safe against two that add to it at once.
        if code := main([str(raw), str(folder / "results"), *options.split(), "--nprocs", "1"]):
            sys.exit(code)


def touch_resampling() -> None:
    """What only registration and motion correction use, whether or not the study needed them."""
    import numpy as np

    from bids_petquant.imaging import interpolation

    image = np.ones((4, 4, 4), np.float32)
    interpolation.linear(image, np.eye(4), np.zeros((3, 2)))
    interpolation.cubic(image, np.eye(4))


if __name__ == "__main__":
    prepare_environment()
    fetch_atlas()
    with tempfile.TemporaryDirectory() as scratch:
        exercise(Path(scratch))
    touch_resampling()
    kernels = list(Path(os.environ["BIDS_PETQUANT_KERNELS"]).rglob("*.nbc"))
    print(f"{len(kernels)} kernels compiled")

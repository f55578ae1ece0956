"""Registration of real images: three T1w heads, and an FDG group image.

    python -m benchmarks.validation.real_heads FOLDER FDG_IMAGE [--figure PNG] [--peer]

FOLDER holds ``S1/`` (``filestore/db/S1`` of pycortex's source distribution), ``ch2.nii.gz``,
``ch2bet.nii.gz`` and ``inia19-t1-brain.nii.gz`` (Debian's mricron-data), and
``KmeansTest_T1UCharRaw.nii.gz`` (Debian's insighttoolkit5-examples).
"""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from benchmarks.validation.preprocessing import atlas, indices_of, rms
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.images import read_volume
from bids_petquant.imaging.itk import load_itk_transform
from bids_petquant.imaging.registration import register_pet_to_template, register_t1w_to_template
from bids_petquant.imaging.registration.filters import smooth
from bids_petquant.imaging.resample import Volume, move_points, resample_labels, resample_map
from bids_petquant.simulation import load_anatomy

S1 = "S1/anatomicals/raw.nii.gz"
TURN = from_matvec(Rotation.from_rotvec([30, -15, 20], degrees=True).as_matrix(), [60, -40, 50])


def enclosed(folder, surface, grid, to_grid):
    """The voxels within a FreeSurfer surface of S1, by counting crossings along z."""
    crossings = np.zeros(grid.shape, np.int8)
    for side in ("lh", "rh"):
        arrays = nib.load(folder / "S1" / "surfaces" / f"{surface}_{side}.gii").darrays
        corners = move_points(arrays[0].data.T.astype(float), (to_grid, np.linalg.inv(grid.affine)))
        triangles = corners.T[arrays[1].data] + 1e-4
        a, u, v = triangles[:, 0], *(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)
        area = np.cross(u, v)[:, 2] + 1e-20
        for offset in np.ndindex(5, 5):
            column = np.ceil(triangles.min(axis=1)) + np.array([*offset, 0])
            s, t = np.cross(column - a, v)[:, 2] / area, np.cross(u, column - a)[:, 2] / area
            column[:, 2] = np.ceil(a[:, 2] + s * u[:, 2] + t * v[:, 2])
            hit = (s >= 0) & (t >= 0) & (s + t <= 1)
            np.add.at(crossings, tuple(column[hit].astype(int).T), np.where(area[hit] > 0, 1, -1))
    return np.cumsum(crossings, axis=2, dtype=np.int8) != 0


def surface_anatomy(folder):
    """S1 for the simulator: FreeSurfer's cortex and white matter, and our labels for the rest."""
    t1w, grid = read_volume(folder / S1), atlas().template.grid
    found = register_t1w_to_template(t1w, atlas().template, atlas().labels)
    affine, middle = found.forward[1], np.array([0, -18, 8])
    turn = linalg.polar(affine[:3, :3])[0]
    rigid = from_matvec(turn, move_points(middle, (affine,)) - turn @ middle)
    ours = resample_labels(found.labels, grid, (rigid, *found.backward))
    white, pial = (enclosed(folder, s, grid, np.linalg.inv(rigid)) for s in ("wm", "pia"))
    cortex, cerebral = (np.isin(ours, indices_of(r)) for r in ("cerebral-cortex", "white-matter"))
    nearest = ndimage.distance_transform_edt(~cortex, return_distances=False, return_indices=True)
    theirs = np.where(white, indices_of("white-matter")[0], ours[tuple(nearest)] * pial)
    labels = np.where(cortex | cerebral | (ours == 0), theirs, ours).astype(np.int16)
    images = {"t1w.nii": np.nan_to_num(resample_map(t1w, grid, (rigid,))), "labels.nii": labels}
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in images.items():
            nib.save(nib.Nifti1Image(data, grid.affine), Path(scratch, name))
        return load_anatomy(*(Path(scratch, name) for name in images), atlas().names)


def ours(t1w):
    found = register_t1w_to_template(t1w, atlas().template, atlas().labels)
    return resample_labels(found.labels, t1w.grid, found.backward), found.score


def simpleitk(t1w):
    """Mutual information in the template's brain (similarity, then affine), N4, and demons."""
    import SimpleITK as sitk

    with tempfile.TemporaryDirectory() as scratch:

        def convert(volume):
            coarse = smooth(volume, 0.8, 2.0)
            nib.save(nib.Nifti1Image(coarse.data, coarse.affine), f"{scratch}/image.nii")
            return sitk.ReadImage(f"{scratch}/image.nii")

        brain = ndimage.binary_dilation(atlas().labels.data, iterations=4)
        fixed, moving = convert(atlas().template), convert(t1w)
        mask = convert(Volume(brain, atlas().template.affine)) > 0.5
        transform = sitk.CenteredTransformInitializer(fixed, moving, sitk.Similarity3DTransform())
        for _ in range(2):
            method = sitk.ImageRegistrationMethod()
            method.SetMetricAsMattesMutualInformation(32)
            method.SetMetricFixedMask(mask)
            method.SetInterpolator(sitk.sitkLinear)
            method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 100)
            method.SetOptimizerScalesFromPhysicalShift()
            method.SetShrinkFactorsPerLevel([4, 3])
            method.SetSmoothingSigmasPerLevel([4, 2])
            method.SetInitialTransform(transform)
            fit = method.Execute(fixed, moving)
            transform = sitk.AffineTransform(fit.GetMatrix(), fit.GetTranslation(), fit.GetCenter())
        moved, n4 = sitk.Resample(moving, fixed, transform), sitk.N4BiasFieldCorrectionImageFilter()
        n4.SetMaximumNumberOfIterations([20, 20])
        n4.Execute(sitk.Shrink(moved + 1, [3] * 3), sitk.Shrink(mask, [3] * 3))
        moved = sitk.Mask(moved / sitk.Exp(n4.GetLogBiasFieldAsImage(moved)), mask)
        fixed = sitk.Mask(fixed, mask)
        moved = sitk.HistogramMatching(sitk.Cast(moved, sitk.sitkFloat32), fixed)
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(50)
        warp = sitk.DisplacementFieldTransform(demons.Execute(moved, fixed))
        both = sitk.CompositeTransform([warp, transform.GetInverse()])
        sitk.WriteTransform(both, f"{scratch}/xfm.h5")
        chain = load_itk_transform(Path(scratch, "xfm.h5"))
    return resample_labels(atlas().labels, t1w.grid, chain), np.nan


def faulty(t1w):
    """Turned by 39 degrees, shifted by 9 cm, and with a threefold bias from top to bottom."""
    bias = np.geomspace(1, 3, t1w.data.shape[2], dtype=np.float32)
    return Volume(t1w.data * bias, TURN @ t1w.affine)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def heads(folder, method):
    """Print each head's agreement with its surfaces, and with itself under faults."""
    t1w = read_volume(folder / S1)
    white, pial = (enclosed(folder, s, t1w.grid, np.eye(4)) for s in ("wm", "pia"))
    ch2, shown = read_volume(folder / "ch2.nii.gz"), []
    itk = read_volume(folder / "KmeansTest_T1UCharRaw.nii.gz")
    for name, clean, changed in (
        ("S1", t1w, faulty(t1w)),
        ("Colin27", ch2, faulty(read_volume(folder / "ch2bet.nii.gz"))),
        ("ITK", itk, faulty(itk)),
    ):
        (one, score), (other, _) = method(clean), method(changed)
        cortex = [np.isin(labels, indices_of("cerebral-cortex")) for labels in (one, other)]
        same = np.mean((one == other)[one > 0])
        print(f"{method.__name__}, {name}: score {score:.2f}; under faults {same:.0%} keep a label")
        if name == "S1":
            print(
                "  cortex against FreeSurfer:", *(f"{dice(c, pial & ~white):.2f}" for c in cortex)
            )
        shown.append((clean, one))
    return shown


def fdg(path):
    image, fits = read_volume(path), []
    brain = move_points(np.argwhere(atlas().labels.data)[::100].T, (atlas().labels.affine,))
    for turn in (np.eye(4), TURN):
        turned = Volume(image.data, turn @ image.affine)
        fits.append(register_pet_to_template(turned, atlas().template, atlas().labels))
    change = move_points(brain, (*fits[1].forward, np.linalg.inv(TURN), *fits[0].backward)) - brain
    print(f"FDG: score {fits[1].score:.2f}; turning moves the labels by {rms(change):.2f} mm")
    return turned, resample_labels(atlas().labels, turned.grid, fits[1].backward)


def draw(rows, path):
    import matplotlib.pyplot as plt

    outlines = {
        "cerebral-cortex": "r",
        "cerebellar-cortex": "lime",
        "striatum": "y",
        "thalamus": "c",
    }
    cuts = ((0, 0.33), (1, 0.3), (1, 0.6), (2, 0.28), (2, 0.52))
    figure, axes = plt.subplots(len(rows), len(cuts), figsize=(10, 2 * len(rows)), facecolor="k")
    for (image, labels), row in zip(rows, axes, strict=True):
        (box,) = ndimage.find_objects((labels > 0).view(np.uint8))
        box = tuple(slice(max(part.start - 6, 0), part.stop + 6) for part in box)
        data, labels = image.data[box], labels[box]
        for (axis, share), panel in zip(cuts, row, strict=True):
            index, (wide, high) = int(share * data.shape[axis]), np.delete(image.voxel_size, axis)
            panel.imshow(data.take(index, axis).T, "gray", origin="lower", aspect=high / wide)
            for region, colour in outlines.items():
                if (mask := np.isin(labels.take(index, axis).T, indices_of(region))).any():
                    panel.contour(mask, [0.5], colors=colour, linewidths=0.5)
            panel.set_axis_off()
    figure.subplots_adjust(0, 0, 1, 1, 0.02, 0.02)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("fdg", type=Path)
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--peer", action="store_true", help="run SimpleITK instead")
    arguments = parser.parse_args()
    if arguments.peer:
        heads(arguments.folder, simpleitk)
        return
    rows = [fdg(arguments.fdg), *heads(arguments.folder, ours)]
    try:
        print("macaque: score", ours(read_volume(arguments.folder / "inia19-t1-brain.nii.gz"))[1])
    except DataError as error:
        print("macaque:", error)
    if arguments.figure:
        draw(rows, arguments.figure)


if __name__ == "__main__":
    main()

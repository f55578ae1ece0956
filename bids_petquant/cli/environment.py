"""Preparing the process, before any numerical library is imported."""

import hashlib
import os
import platform
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from bids_petquant.core.errors import OutputError

_THREAD_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

_TEMPORARY = (Path("/tmp"), Path("/dev/shm"))
"""The second is the one writable folder of a Docker container with a read-only root."""


def prepare_environment() -> None:
    """Keep libraries to one thread each, and give them caches where HOME cannot be written.

    Work is spread over cores by `core.threads` alone, so that none is used twice, results do not
    depend on their number, and forking is safe.
    """
    os.environ.update(dict.fromkeys(_THREAD_POOLS, "1"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if not _can_make(cache):
        # Compute nodes often mount HOME read-only; an atlas that was fetched into it still serves.
        if os.access(cache / "templateflow", os.R_OK):
            os.environ.setdefault("TEMPLATEFLOW_HOME", str(cache / "templateflow"))
        cache = _private_folder()
        os.environ["XDG_CACHE_HOME"] = str(cache)
    if kernels := os.environ.get("BIDS_PETQUANT_KERNELS"):
        _use_kernels(Path(kernels), cache)


def _can_make(folder: Path) -> bool:
    """Whether `folder` is a writable folder, or can become one."""
    if not folder.is_absolute():
        return False
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _private_folder() -> Path:
    """A temporary folder that is the same from run to run, and that no other user can write."""
    chosen = [Path(folder)] if (folder := os.environ.get("TMPDIR")) else []
    for parent in (*chosen, *_TEMPORARY):
        with suppress(OSError):
            private = parent.absolute() / f"bids-petquant-{os.getuid()}"
            private.mkdir(mode=0o700, exist_ok=True)
            if private.lstat().st_uid == os.getuid() and _can_make(private):
                return private
            return Path(tempfile.mkdtemp(prefix="bids-petquant-", dir=private.parent))
    raise OutputError("found no place for caches; set TMPDIR to a writable folder")


def _use_kernels(kernels: Path, cache: Path) -> None:
    """Share one folder of compiled kernels between users and machines, as the image does.

    numba files a kernel under the CPU that it was compiled for, so the target is one that every
    node has. It ignores a cache that it cannot write, so a read-only folder is copied.
    """
    os.environ["NUMBA_CPU_NAME"] = "x86-64-v2" if platform.machine() == "x86_64" else "generic"
    os.environ["NUMBA_CPU_FEATURES"] = ""
    if not _can_make(kernels):
        digest = hashlib.sha256()
        for index in sorted(kernels.rglob("*.nbi")):
            digest.update(index.read_bytes())
        copy = cache / "bids-petquant" / f"kernels-{digest.hexdigest()[:16]}"
        # If another job gets there first, its copy serves; if the disk is full, numba compiles.
        with suppress(OSError):
            _copy_once(kernels, copy)
        kernels = copy
    os.environ["NUMBA_CACHE_DIR"] = str(kernels)


def _copy_once(source: Path, target: Path) -> None:
    """A writable copy, which appears whole or not at all."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as staging:
        for file in source.rglob("*.nb?"):
            copy = Path(staging, target.name, file.relative_to(source))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        Path(staging, target.name).rename(target)

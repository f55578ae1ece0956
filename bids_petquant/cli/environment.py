"""Preparing the process, before any numerical library is imported."""

import os
import tempfile
from pathlib import Path

_THREAD_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def prepare_environment() -> None:
    """Keep libraries to one thread each, and give them caches where HOME cannot be written.

    Work is spread over cores by `core.threads` alone, so that none is used twice, results do not
    depend on their number, and forking is safe.
    """
    os.environ.update(dict.fromkeys(_THREAD_POOLS, "1"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    nearest = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))  # noqa: PTH110
    if cache.is_absolute() and os.access(nearest, os.W_OK):
        return
    private = Path(tempfile.gettempdir()) / f"bids-petquant-{os.getuid()}"
    private.mkdir(mode=0o700, exist_ok=True)
    if private.lstat().st_uid != os.getuid():
        private = Path(tempfile.mkdtemp(prefix="bids-petquant-"))
    os.environ["XDG_CACHE_HOME"] = str(private)
    os.environ.setdefault("MPLCONFIGDIR", str(private / "matplotlib"))

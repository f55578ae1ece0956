"""Running with no network, no home and nothing writable but the output."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bids_petquant
from bids_petquant.cli import environment
from bids_petquant.core.errors import OutputError

# Any use of the network ends the process there and then, in a worker too.
OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.send", "socket.getaddr", "socket.gethostby")):
        print("network:", event, arguments, file=sys.stderr, flush=True)
        os._exit(99)

sys.addaudithook(refuse)
from bids_petquant.cli.main import main

code = main(sys.argv[1:]) or main([*sys.argv[1:3], "group"])
from threadpoolctl import threadpool_info
print(sys.modules["bids_petquant"].__file__, {pool["num_threads"] for pool in threadpool_info()})
sys.exit(code)
"""


def test_a_read_only_installation_with_no_home_and_no_network(
    study, options, tmp_path, unprivileged, same_as_one_run
):
    package, temporary = tmp_path / "site-packages" / "bids_petquant", tmp_path / "tmp"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(bids_petquant.__file__).parent, package, ignore=ignored)
    for folder in (package, *filter(Path.is_dir, package.rglob("*"))):
        folder.chmod(0o555)
    temporary.mkdir()
    (tmp_path / "home").mkdir(mode=0o555)
    arguments = study.arguments(*(option for option in options if option != "--no-report"))
    variables = {"HOME": tmp_path / "home", "TMPDIR": temporary, "PYTHONPATH": package.parent}
    # A site's choice of BLAS routines changes the last digits.
    kept = {name: os.environ[name] for name in ("PATH", "OPENBLAS_CORETYPE") if name in os.environ}
    ran = subprocess.run(
        [*unprivileged, sys.executable, "-c", OFFLINE, *arguments],
        env=variables | kept,
        cwd=tmp_path / "home",
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ran.returncode == 0, ran.stderr
    assert "network" not in ran.stderr and "Warning" not in ran.stderr
    assert ran.stdout.strip() == f"{package / '__init__.py'} {{1}}"
    assert (study.out / "sub-01.html").exists() and (study.out / "group" / "group.html").exists()
    assert list(temporary.rglob("*.nbc")), "the next run would compile again"
    assert same_as_one_run(study)


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """The variables after `prepare_environment`, if only the `writable` folders are so."""

    def prepare(*writable, **variables):
        def can_make(folder):
            return any(folder.is_relative_to(tmp_path / name) for name in writable)

        (tmp_path / "tmp").mkdir(exist_ok=True)
        given = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp"} | variables
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {name: str(value) for name, value in given.items()})
            patch.setattr(environment, "_can_make", can_make)
            environment.prepare_environment()
            return os.environ

    return prepare


def test_a_writable_home_is_left_alone(prepare):
    assert not {"XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "NUMBA_CPU_NAME"} & set(prepare("home"))


def test_an_atlas_in_a_read_only_home_is_still_found(prepare, tmp_path):
    atlas = tmp_path / "home" / ".cache" / "templateflow"
    atlas.mkdir(parents=True)
    variables = prepare("tmp")
    assert variables["TEMPLATEFLOW_HOME"] == str(atlas)
    assert Path(variables["XDG_CACHE_HOME"]).stat().st_mode & 0o777 == 0o700
    assert prepare("tmp")["XDG_CACHE_HOME"] == variables["XDG_CACHE_HOME"]


def test_with_a_read_only_root_caches_go_to_memory(prepare, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(environment, "_TEMPORARY", (tmp_path / "file", tmp_path / "tmp"))
    variables = prepare("tmp", TMPDIR=tmp_path / "file")
    assert Path(variables["XDG_CACHE_HOME"]).parent == tmp_path / "tmp"

    monkeypatch.setattr(environment, "_TEMPORARY", ())
    with pytest.raises(OutputError, match="set TMPDIR"):
        prepare(TMPDIR=tmp_path / "file")


def test_read_only_kernels_are_copied_once_for_each_build(prepare, tmp_path):
    built = tmp_path / "kernels" / "module"
    built.mkdir(parents=True)
    (built / "f.nbi").write_text("first")
    (built / "f.1.nbc").write_text("code")

    def cache(*writable):
        variables = prepare(*writable, BIDS_PETQUANT_KERNELS=built.parent)
        assert variables["NUMBA_CPU_NAME"] in ("x86-64-v2", "generic")
        assert variables["NUMBA_CPU_FEATURES"] == ""
        return Path(variables["NUMBA_CACHE_DIR"])

    assert cache("tmp", "kernels") == built.parent
    copy = cache("tmp")
    assert copy.is_relative_to(tmp_path / "tmp")
    assert (copy / "module" / "f.1.nbc").read_text() == "code"
    assert cache("tmp") == copy
    (built / "f.nbi").write_text("second")
    assert (cache("tmp") / "module" / "f.nbi").read_text() == "second"

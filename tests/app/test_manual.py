"""The demo, and every example of the manual, as a new user would type them."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import read_tsv, run

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    command = shutil.which("bids-petquant-demo", path=Path(sys.executable).parent)
    done = subprocess.run(
        [command, "demo"], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return folder, done


def test_the_demo_and_the_examples_that_run_on_it(demo, monkeypatch):
    folder, done = demo
    assert "warning" not in done.stderr.lower()
    errors = [float(error) for error in re.findall(r"([+-][\d.]+)%$", done.stdout, re.MULTILINE)]
    assert len(errors) == 15
    assert max(map(abs, errors)) < 12
    results = folder / "demo" / "results"
    assert set(read_tsv(results / "group" / "scans.tsv").status) == {"done"}
    assert (results / "sub-03.html").is_file()
    assert list(results.glob("sub-03/pet/*_model-STARE_meas-Ki_mimap.nii.gz"))

    monkeypatch.chdir(folder)
    usage = ROOT / "docs" / "usage.md"
    (folder / "config.toml").write_text(blocks(usage, "toml")[0])
    examples = [shlex.split(block.replace("\\\n", " ")) for block in blocks(usage, "sh")]
    for command, *arguments in examples:
        assert command == "bids-petquant"
        if "--output-spaces" not in arguments:
            ran = run(*arguments)
            assert ran.code == 0, ran.err


def test_the_example_that_needs_the_atlas(demo, real_data, monkeypatch):
    folder, _ = demo
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(real_data / "templateflow"))
    (example,) = [b for b in blocks(ROOT / "docs" / "usage.md", "sh") if "--output-spaces" in b]
    ran = run(*shlex.split(example.replace(" out ", " atlas "))[1:])
    assert ran.code == 0, ran.err
    assert list(folder.glob("atlas/sub-01/pet/*_space-MNI152NLin2009cSym_model-*_mimap.nii.gz"))
    ours, labelled = (
        read_tsv(next(out.glob("sub-01/pet/*_kinpar.tsv"))).set_index("name").DVR
        for out in (folder / "atlas", folder / "demo" / "results")
    )
    # The demo's nuclei are geometric shapes, so only its cortex is the atlas's too.
    regions = ["frontal-cortex", "parietal-cortex", "temporal-cortex"]
    assert ours[regions].to_numpy() == pytest.approx(labelled[regions].to_numpy(), rel=0.08)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_python_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert len(names) > 1


def test_generated_tables_are_up_to_date():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "docs" / "generate.py")
    generate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generate)
    for page in PAGES:
        assert generate.refreshed(page.read_text()) == page.read_text(), "run docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

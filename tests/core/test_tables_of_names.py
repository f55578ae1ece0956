import inspect

import pytest

import bids_petquant
from bids_petquant.core.anatomy import STARE_REGIONS, members, resolve, tissue
from bids_petquant.core.models import MODELS
from bids_petquant.core.tracers import find_tracer
from bids_petquant.dataset.labels import freesurfer_names, read_names

TABLES = {
    "PETPrep": "mc1/derivatives/petprep/sub-01/anat/sub-01_desc-preproc_seg-gtm_dseg.tsv",
    "CerebrA": "templateflow/tpl-MNI152NLin2009cSym/tpl-MNI152NLin2009cSym_atlas-CerebA_dseg.tsv",
}
SIZES = {"cerebellar-cortex": 2, "occipital-cortex": 8, "striatum": 6, "cingulate-cortex": 8}


def check_anatomy(names):
    assert {name: len(members(name, names)) for name in SIZES} == SIZES
    assert all(members(name, names) for name in STARE_REGIONS)
    assert len(resolve(["left putamen", "thalamus"], names, "--ref-region")) == 3
    assert {tissue(name) for name in names if "entricle" in name} == {"other"}
    assert {tissue(name) for name in names if "White" in name} == {"white"}


def test_anatomical_names_resolve_in_freesurfers_labels():
    names = freesurfer_names()
    check_anatomy(list(names.values()))
    assert (names[1011], names[2035]) == ("ctx-lh-lateraloccipital", "ctx-rh-insula")


@pytest.mark.parametrize("table", TABLES)
def test_anatomical_names_resolve_in_real_tables(real_data, table):
    check_anatomy(list(read_names(real_data / TABLES[table]).values()))


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("[18F]FDG", "FDG"),
        ("18F-FDG", "FDG"),
        ("18FDG", "FDG"),
        ("[¹⁸F]FDG", "FDG"),
        ("Fludeoxyglucose F 18", "FDG"),
        ("Fluorodeoxyglucose", "FDG"),
        ("FDG -- fluorodeoxyglucose", "FDG"),
        ("[11C]PiB", "PiB"),
        ("Pittsburgh compound B", "PiB"),
        ("C-11 raclopride", "raclopride"),
        ("AV-1451 flortaucipir", "flortaucipir"),
        ("Fluoroethyl PE2I", "FE-PE2I"),
        ("CIMBI-36", "Cimbi-36"),
        ("methyl raclopride", "methylraclopride"),
    ],
)
def test_tracer_spellings(spelling, name):
    assert find_tracer(spelling).name == name


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_row_of_the_model_table_describes_its_exported_function(model):
    parameters = inspect.signature(getattr(bids_petquant, model.function)).parameters
    assert {*model.options, "errors", "fitted"} <= set(parameters)
    if "weights" in model.options:
        assert parameters["weights"].default == model.weights

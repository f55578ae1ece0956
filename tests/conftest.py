import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers import Study

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data and peers' results, which is not part of the project."""
    folder = os.environ.get("PETQUANT_TEST_DATA")
    if not folder:
        pytest.skip("PETQUANT_TEST_DATA is not set, so real data is not checked")
    return Path(folder).resolve()


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)

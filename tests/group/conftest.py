import pandas as pd
import pytest

from benchmarks.group_study import MadeStudy
from bids_petquant.workflows.group import run_group


class RunnableStudy(MadeStudy):
    def run(self, **options):
        """Run the group level, and return what it said."""
        lines = []
        run_group(self.settings(**{"report": False} | options), lines.append)
        return "\n".join(lines)

    def table(self, pattern):
        (path,) = self.group.glob(pattern)
        return pd.read_csv(path, sep="\t")


@pytest.fixture
def study(tmp_path):
    return RunnableStudy(tmp_path)

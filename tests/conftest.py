import gc
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

# Compiling makes millions of objects that live on, and each full collection would visit them all.
gc.set_threshold(200_000, 20, 20)

settings.register_profile(
    "quick",
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = os.environ.get("STREAMFIT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set STREAMFIT_DATA to the folder of public data sets")
    return Path(folder).resolve()


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    from streamfit_adapters.cli import run

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call


# Words in a test's id, and the group that they put it in.
SHARING_KERNELS = {
    "network|bif": "network",
    "hmm|tagger|markov": "sequence",
    "mixture|classes|components": "mixture",
    "density|kde|knn": "density",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that need the same kernels stay with one worker, so that only it compiles them."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            groups = (
                group for words, group in SHARING_KERNELS.items() if re.search(words, item.nodeid)
            )
            item.add_marker(pytest.mark.xdist_group(next(groups, item.path.name)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip would hide a fault."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report

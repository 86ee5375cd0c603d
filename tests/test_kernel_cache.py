"""The disk cache hits when nothing changed, and never serves stale code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import streamfit

PROGRAM = """
import logging
import numpy as np
from streamfit.compiled.loops import find_invalid
from streamfit.families.bernoulli import BernoulliFamily
logging.basicConfig(level="INFO")
invalid = np.zeros(1, bool)
find_invalid(BernoulliFamily().packed, np.array([[2.0]]), invalid)
print(invalid[0])
"""


def test_the_cache_follows_an_edit_in_another_file_and_may_be_unwritable(tmp_path):
    package = tmp_path / "streamfit"
    shutil.copytree(
        Path(streamfit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )

    def run(**variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA")} | variables
        command = [sys.executable, "-B", "-c", PROGRAM]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), "compiling" in done.stderr

    assert [run(), run()] == [("True", True), ("True", False)]
    family = package / "families" / "bernoulli.py"
    family.write_text(family.read_text().replace("x[0] == 1 or", "x[0] == 2 or"))
    assert run() == ("False", True)
    shutil.rmtree(package / "compiled" / "__pycache__")
    (package / "compiled" / "__pycache__").touch()  # files in the way stop root too
    assert run(HOME=str(family), XDG_CACHE_HOME=str(family)) == ("False", True)

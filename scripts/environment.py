"""The virtual environment that scripts/demo and scripts/test install into."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / ".venv"
PROGRAMS = FOLDER / ("Scripts" if os.name == "nt" else "bin")


def install(extras=""):
    if sys.version_info < (3, 14):  # noqa: UP036
        sys.exit("streamfit needs Python 3.14 or newer")
    if not PROGRAMS.exists():
        venv.create(FOLDER, with_pip=True)
    print(f"Installing streamfit{extras} into {FOLDER}", file=sys.stderr, flush=True)
    run("python", "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}")


def run(program, *arguments, folder=ROOT):
    """Run one of the environment's programs, and exit with its status if it fails."""
    variables = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=folder, env=variables):
        sys.exit(status)

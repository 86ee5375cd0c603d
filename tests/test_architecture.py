import ast
from pathlib import Path

CORE = Path(__file__).parents[1] / "stream"
OUTSIDE = {"streamfit_adapters", "kafka", "dask", "pyspark", "river", "typer", "rich"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_the_core_imports_no_adapter_nor_their_libraries():
    found = {
        (path.name, name.split(".")[0]) for path in CORE.rglob("*.py") for name in imported(path)
    }
    assert ("state.py", "numpy") in found
    assert {(file, name) for file, name in found if name in OUTSIDE} == set()

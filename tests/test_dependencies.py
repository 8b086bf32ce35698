"""pyproject.toml declares every package that is imported, with a floor."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from models import ROOT

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = SETTINGS["project"]["optional-dependencies"].values()
FOR_USERS = [*SETTINGS["project"]["dependencies"], *(line for extra in EXTRAS for line in extra)]
FOR_TESTS = [*FOR_USERS, *SETTINGS["dependency-groups"]["dev"]]


def package(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.mark.parametrize(("folder", "requirements"), [("pmle", FOR_USERS), ("tests", FOR_TESTS)])
def test_every_imported_package_is_declared(folder, requirements):
    ours = {"pmle", "benchmarks", *(file.stem for file in (ROOT / "tests").rglob("*.py"))}
    modules = set(imported(ROOT / folder)) - ours - sys.stdlib_module_names
    assert "numpy" in modules
    declared, providers = set(map(package, requirements)), packages_distributions()
    undeclared = {m for m in modules if declared.isdisjoint(map(package, providers.get(m, [m])))}
    assert not undeclared


def test_every_requirement_has_a_floor():
    assert [line for line in FOR_TESTS if ">=" not in line and package(line) != "pmle"] == []

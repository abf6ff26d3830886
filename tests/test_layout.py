"""The package layout that ARCHITECTURE.md describes. `lint-imports` checks the layers."""

from pathlib import Path

import skysift

ROOT = Path(skysift.__file__).parent
PACKAGES = [path.parent for path in ROOT.rglob("__init__.py")]


def test_no_package_has_more_than_twenty_modules():
    module_counts = {package: len(list(package.glob("*.py"))) - 1 for package in PACKAGES}
    assert [package.name for package, count in module_counts.items() if count > 20] == []


def test_no_module_hides_a_public_function():
    assert {path.stem for path in ROOT.iterdir()}.isdisjoint(skysift.__all__)


def test_each_test_directory_mirrors_a_package():
    tests = Path(__file__).parent
    directories = {path.parent.relative_to(tests) for path in tests.rglob("test_*.py")}
    assert directories <= {package.relative_to(ROOT) for package in PACKAGES}

"""What an install gets. The links at the top of the repository can make a build drop folders without a word."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_has_every_source_file_and_nothing_else(wheel):
    source = ROOT / "src"
    expected = {
        path.relative_to(source).as_posix()
        for path in source.rglob("*")
        if path.is_file()
        and not any(part == "__pycache__" or part[0] == "." for part in path.relative_to(source).parts)
    }
    assert {"flowbound/py.typed", "flowbound/client/__init__.py", "flowbound/starter/files/workspace.yml"} <= expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_installs_the_command(wheel):
    [entry_points] = [name for name in wheel.namelist() if name.endswith("entry_points.txt")]
    assert "flowbound = flowbound.cli:main" in wheel.read(entry_points).decode()


@pytest.mark.parametrize("name", ["workflows", "activities", "client"])
def test_the_top_folders_are_links_into_the_package(name):
    assert (ROOT / name).resolve() == (ROOT / "src" / "flowbound" / name).resolve()

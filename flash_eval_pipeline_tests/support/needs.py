import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def need(available, what):
    """Skip on a laptop that lacks `what`; in CI its absence is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def shared(name):
    """A folder of public data with known answers, kept beside the repository. A clone without it skips, in CI too."""
    data = REPOSITORY.parent / "shared"
    if not data.is_dir():
        pytest.skip("needs the public data in ../shared")
    need((data / name).is_dir(), f"the public data in ../shared/{name}")
    return data / name

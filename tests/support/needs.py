import os

import pytest

IN_CI = bool(os.environ.get("CI"))


def need(thing, reason):
    """Returns `thing`. If it is missing, the test fails in CI and is skipped elsewhere."""
    if not thing:
        (pytest.fail if IN_CI else pytest.skip)(reason)
    return thing

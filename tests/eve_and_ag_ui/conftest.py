import pytest

from sparring.targets import eve_stream


@pytest.fixture(scope="module", autouse=True)
def _no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eve_stream, "FIRST_BACKOFF", 0)
        yield

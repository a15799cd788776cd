"""Runs that share a process may end in any order, and so may other libraries' patches."""

import os
from contextlib import ExitStack

import httpx2

from sparring.traffic.keys import PLACEHOLDER
from sparring.traffic.run import Traffic
from sparring.traffic.strays import refuse_outside_trials


def test_a_patch_that_another_library_put_on_top_stays_and_ours_goes(tmp_path):
    plain = httpx2.HTTPTransport.handle_request
    with ExitStack() as undo:
        undo.callback(setattr, httpx2.HTTPTransport, "handle_request", plain)
        with Traffic(tmp_path, "replay").installed():
            ours = httpx2.HTTPTransport.handle_request
            theirs = httpx2.HTTPTransport.handle_request = lambda *args: ours(*args)
        assert httpx2.HTTPTransport.handle_request is theirs
        httpx2.HTTPTransport.handle_request = ours  # the other library takes its patch off
        with Traffic(tmp_path, "replay").installed():
            pass
        assert httpx2.HTTPTransport.handle_request is plain


def test_a_replay_keeps_its_placeholders_and_its_refusals_whatever_runs_beside_it(tmp_path):
    with ExitStack() as earlier:
        earlier.enter_context(Traffic(tmp_path).installed())
        with Traffic(tmp_path, "replay").installed(), Traffic(tmp_path).installed():
            earlier.close()
            assert os.environ["OPENAI_API_KEY"].startswith(PLACEHOLDER)
            assert "belonged to no eval" in refuse_outside_trials()
    assert "OPENAI_API_KEY" not in os.environ

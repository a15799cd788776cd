"""The keys of a row, in every spelling that is read, and the near misses that are refused."""

from functools import lru_cache

from sparring.files.keys import fold

ID_KEYS = ("example_id", "scenario_id", "id")
"""In order of precedence."""
TRUTH_KEYS = ("expected_response", "assertions", "expected_trajectory")
ROW_KEYS = (
    *ID_KEYS,
    "input",
    "turns",
    "history",
    "expected_response",
    "assertions",
    "expected_trajectory",
    "context",
    "actor_profile",
    "max_turns",
    "approvals",
    "agent_invocation_headers",
    "scenario_description",
    "tags",
    "metadata",
    "messages",
)
TURN_KEYS = ("input", "expected_response", "approvals")
PROFILE_KEYS = ("goal", "context", "traits", "known_info", "unknown_info")

_ALIASES = {"description": "scenario_description", "ground_truth_response": "expected_response", "actor_goal": "goal"}
_SPELLINGS = {fold(key): key for key in (*ROW_KEYS, *PROFILE_KEYS)} | {fold(a): key for a, key in _ALIASES.items()}
_SERVICE_ID = "exampleId"  # a UUID that AgentCore's dataset service adds beside the row's own id

# What other tools call ground truth. Kept as metadata, these would let an example pass with nothing checked.
_OTHER_NAMES = {
    fold(name): key
    for key, names in {
        "expected_response": "expected expected_output expected_answer expected_reply expected_result ground_truth "
        "reference_answer reference_output",
        "expected_trajectory": "trajectory expected_tools expected_tool_calls expected_tool_names",
        "history": "chat_history conversation_history message_history",
        "assertions": "expected_assertions",
        "agent_invocation_headers": "headers",  # and these would go unsent, with their keys saved in the run file
    }.items()
    for name in names.split()
}
_TEXT_KEYS = ("input", "expected_response", "assertions", "expected_trajectory", "goal", "known_info", "unknown_info")
_OTHERS_TEXT_KEYS = ("ideal", "expectedoutput")
_NEVER_MISSED = ("id", "context", "tags", "metadata", "messages")  # too near to ordinary column names


@lru_cache(maxsize=1024)
def known_key(written: str) -> str | None:
    return None if written == _SERVICE_ID else _SPELLINGS.get(fold(written))


def holds_text(written: str) -> bool:
    return known_key(written) in _TEXT_KEYS or fold(written) in _OTHERS_TEXT_KEYS


def other_name_of(written: str) -> str | None:
    """Our key for what another tool calls `written`."""
    return _OTHER_NAMES.get(fold(written).rstrip("0123456789"))


@lru_cache(maxsize=1024)
def nearly(written: str, keys: tuple[str, ...]) -> str | None:
    """The one of `keys` that an unknown key was probably meant to be."""
    from rapidfuzz.distance import OSA

    folded = fold(written)
    if written == _SERVICE_ID:
        return None
    if (other := other_name_of(written)) in keys:
        return other
    for spelling, key in _SPELLINGS.items():
        if key in keys and key not in _NEVER_MISSED and spelling != "description":
            typos = 1 if key in ID_KEYS or len(spelling) < 9 else 2 if len(spelling) < 16 else 3
            if OSA.distance(folded, spelling, score_cutoff=typos) <= typos:
                return key
    return None

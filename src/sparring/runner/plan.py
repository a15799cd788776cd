"""How each eval is to run. A flag beats an eval's option, which beats the config."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from sparring.evals.config import Config
from sparring.evals.definition import Eval
from sparring.targets.protocol import Target


class Overrides(Struct, frozen=True):
    """The flags."""

    target: Any = None
    """It replaces only the default target."""
    stand_in: Target | None = None
    """It replaces every target."""
    timeout: float | None = None
    trials: int | None = None
    min_pass_rate: float | None = None
    max_concurrency: int | None = None


class Policy(Struct, frozen=True):
    target: Any
    """As the user named it."""
    target_name: str | None
    """Its key in the config's `targets`."""
    timeout: float
    trials: int
    min_pass_rate: float | None


class Plan:
    def __init__(self, evals: Iterable[Eval], config: Config, flags: Overrides) -> None:
        self.flags = flags
        self.max_concurrency = flags.max_concurrency or config.max_concurrency
        self.policies: dict[Eval, Policy] = {}
        default = config.target if flags.target is None else flags.target
        for eval in evals:
            given = default if eval.target is None else eval.target
            self.policies[eval] = Policy(
                flags.stand_in or given,
                given if isinstance(given, str) and given in config.targets else None,
                flags.timeout or eval.timeout or config.timeout,
                flags.trials or eval.trials or config.trials,
                flags.min_pass_rate or eval.min_pass_rate or config.min_pass_rate,
            )

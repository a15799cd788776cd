"""How each eval is to run. A flag beats an eval's option, which beats the config."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from sparring.evals.definition import Eval
from sparring.evals.trial import Settings
from sparring.targets.protocol import Target
from sparring.targets.remote import Http
from sparring.targets.resolve import resolve
from sparring.traffic.run import Traffic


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
    target: Target | None
    target_name: str | None
    """Its key in the config's `targets`."""
    timeout: float
    trials: int
    min_pass_rate: float | None


class Plan:
    """Imports the targets that `evals` use, and no others."""

    def __init__(self, evals: Iterable[Eval], settings: Settings, traffic: Traffic, flags: Overrides) -> None:
        config = settings.config
        self.settings, self.traffic = settings, traffic
        self.max_concurrency = flags.max_concurrency or config.max_concurrency
        self.default: Target | None = None
        self._resolved: dict[Any, Target] = {}
        self._policies: dict[Eval, Policy] = {}
        default = config.target if flags.target is None else flags.target
        for eval in evals:
            given = default if eval.target is None else eval.target
            name = given if isinstance(given, str) and given in config.targets else None
            target = self._target(flags.stand_in or given, flags)
            if eval.target is None:
                self.default = target
            self._policies[eval] = Policy(
                target,
                name,
                flags.timeout or eval.timeout or config.timeout,
                flags.trials or eval.trials or config.trials,
                flags.min_pass_rate or eval.min_pass_rate or config.min_pass_rate,
            )
        self.policy = self._policies.__getitem__

    def _target(self, given: Any, flags: Overrides) -> Target | None:
        if given is None:
            return None
        key = given if isinstance(given, str) else id(given)
        if key not in self._resolved:
            target = self._resolved[key] = resolve(given, self.settings.config.targets)
            if isinstance(spec := getattr(target, "spec", None), Http):
                self.settings.redactor.add(spec.secrets())
                if spec is not flags.target:  # a config's `serve` means the same from any working folder
                    target.folder = self.settings.locations.root  # type: ignore[attr-defined]
        return self._resolved[key]

    @property
    def targets(self) -> list[Target]:
        return list({id(target): target for target in self._resolved.values()}.values())

    def described_target(self) -> dict[str, Any]:
        """The `target` of a run's summary."""
        target = self.default or next(iter(self.targets), None)
        if target is None:
            return {"kind": "local"}
        return {"kind": target.kind, **({"url": self.settings.redactor.text(target.url)} if target.url else {})}

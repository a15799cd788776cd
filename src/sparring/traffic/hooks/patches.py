"""Changes to other libraries that can be undone."""

from collections.abc import Callable
from functools import wraps
from typing import Any

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._replaced: dict[tuple[Any, str], Any] = {}

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Makes `owner.name(...)` call `wrapper(original, ...)`. One library may go by two names, so twice is once."""
        if (owner, name) in self._replaced:
            return
        original = getattr(owner, name)

        @wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self._replaced[owner, name] = vars(owner).get(name, _INHERITED)
        setattr(owner, name, patched)

    def undo(self) -> None:
        while self._replaced:
            (owner, name), original = self._replaced.popitem()
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

"""`sparring init`: a first agent and eval, which pass with no key."""

from importlib.resources import files
from pathlib import Path

from sparring.core.errors import UsageError

_TARGET = "starter_agent:reply"
_FILES = {"starter_agent.py": "agent.py.txt", "evals/config.py": "config.py.txt", "evals/starter.py": "evals.py.txt"}


def init(folder: Path) -> tuple[list[str], list[str]]:
    """Gives the files that it wrote, and those that it left as they were."""
    written, kept = [], []
    # Beside a config of the user's own, the starter evals have to name their agent themselves.
    own_config = (folder / "evals/config.py").exists()
    for name, template in _FILES.items():
        path, text = folder / name, (files("sparring.api") / "starter" / template).read_text(encoding="utf-8")
        if own_config:
            text = text.replace("@sparring.eval\n", f'@sparring.eval(target="{_TARGET}")\n')
        if path.exists():
            kept.append(name)
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Can't write {path}: {error.strerror}.") from None
        written.append(name)
    return written, kept

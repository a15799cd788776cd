"""A plain `assert` in an eval file is a gate: one that holds counts as a check, and one that misses shows values."""

import ast
from types import CodeType
from typing import Any

from sparring.core.ambient import PLACE
from sparring.core.values import preview

_SEEN, _HELD = "@sparring_seen", "@sparring_held"  # no code of the user's can spell these
_SHOWN = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Await, ast.BinOp, ast.ListComp)


def compile_with_asserts(source: bytes, filename: str) -> CodeType:
    """The code keeps its asserts under `python -O`, and needs `ASSERT_HELPERS` among its globals."""
    tree: ast.Module | bytes = source
    if b"assert" in source:
        tree = ast.fix_missing_locations(_Rewrite().visit(ast.parse(source, filename)))
    return compile(tree, filename, "exec", dont_inherit=True, optimize=0)


class _Rewrite(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        node.test = _watched(node.test)
        held = ast.Expr(ast.Call(ast.Name(_HELD, ast.Load()), [], []))
        return [node, ast.copy_location(held, node)]


def _watched(node: ast.expr) -> ast.expr:
    """The same expression, with its operands passing through `_seen`."""
    if isinstance(node, ast.BoolOp):
        node.values = [_watched(value) for value in node.values]
    elif isinstance(node, ast.UnaryOp):
        node.operand = _watched(node.operand)
    elif isinstance(node, ast.Compare):
        node.left, node.comparators = _watched(node.left), [_watched(value) for value in node.comparators]
    elif isinstance(node, _SHOWN):
        call = ast.Call(ast.Name(_SEEN, ast.Load()), [ast.Constant(ast.unparse(node)), node], [])
        return ast.copy_location(call, node)
    return node


def _seen(source: str, value: Any) -> Any:
    if place := PLACE.get():
        place.trial.operands += ((source, value),)
    return value


def _held() -> None:
    if place := PLACE.get():
        place.trial.asserted, place.trial.operands = True, ()


ASSERT_HELPERS = {_SEEN: _seen, _HELD: _held}


def explain_assert(error: AssertionError, operands: tuple[tuple[str, Any], ...]) -> str:
    lines = [str(error)] if error.args else []
    lines += [f"{source} is {preview(value, 400)}" for source, value in operands]
    return "\n".join(lines) or "the assert is false"

"""The two rewriters that users' passes call. Unlike those in `ir.traverse`, they check what a rule returns."""

from collections.abc import Callable, Iterable

from attrs import evolve

from nvfpy.errors import ArgumentError, PassError
from nvfpy.ir.expr import Expr, rewriter
from nvfpy.ir.kernel import KernelIR, Placed, Statement
from nvfpy.ir.traverse import Node, Replacement, map_bodies, map_expressions, rewrite_body


def rewrite(node: Node, rule: Callable[[Statement], Replacement]) -> Node:
    """Apply `rule` to every statement inside a kernel, loop or branch, innermost first.

    It returns None to keep the statement, another to replace it, or a list of any number to put in its place. `node`
    itself comes back if nothing changed.
    """
    if not isinstance(node, KernelIR | Statement):
        raise ArgumentError(f"there is nothing to rewrite in a {type(node).__name__}; give a kernel or a statement")

    def checked(statement: Statement) -> Replacement:
        inner = statement.statement if isinstance(statement, Placed) else statement
        result = rule(inner)
        if result is None or result is inner:
            return None
        replacements = list(result) if isinstance(result, Iterable) else [result]
        if not all(isinstance(each, Statement) for each in replacements):
            raise PassError(f"a rule returned {result!r}; it must return None, a statement or a list of statements")
        if isinstance(statement, Placed):
            return [evolve(statement, statement=each) for each in replacements]
        return replacements

    return map_bodies(node, lambda body: rewrite_body(body, checked))


def rewrite_expressions(node: Node, rule: Callable[[Expr], Expr | None]) -> Node:
    """Apply `rule` to every distinct expression in a kernel or a statement, operands first.

    It returns None to keep the expression, or another of the same dtype. Targets are expressions too.
    """

    def checked(expr: Expr) -> Expr | None:
        result = rule(expr)
        if result is not None and not (isinstance(result, Expr) and result.dtype is expr.dtype):
            raise PassError(f"a rule turned `{expr}` into {result!r}; it must return None or a {expr.dtype} expression")
        return result

    change = rewriter(checked)
    if isinstance(node, Statement):
        node = map_expressions(node, change)
    return rewrite(node, lambda statement: map_expressions(statement, change))

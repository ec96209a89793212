import pytest

import nvfpy as nv
from nvfpy.passes import Assign, Const, Var, call, rewrite_expressions

INDEX = Var("i")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: call("plus", INDEX, INDEX), "the ops are abs, acos"),
        (lambda: call("add", INDEX, 1), r"Const\(value, other.dtype\)"),
        (lambda: call("exp", Const(1.0, nv.float32)), "the IR's dtypes"),
        (lambda: rewrite_expressions(Assign(Var("j"), INDEX), lambda expr: Const(1, nv.int32)), "the IR's dtypes"),
    ],
)
def test_a_pass_authors_slip_is_explained(mistake, message):
    with pytest.raises(nv.PassError, match=message):
        mistake()

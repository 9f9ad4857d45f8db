"""Built-in functions that our pipeline turns into single instructions, against Python's own."""

import math

from hypothesis import given
from hypothesis import strategies as st

from stepswarm.planner.support.compiler import in_place


def built_ins(real, other, whole):
    return (
        max(real, other),
        min(real, other, whole),
        max(whole, 0),
        min(whole, 3, -whole),
        int(real),
        whole**2,
        whole**3,
        real**2,
    )


compiled = in_place(built_ins)


@given(st.floats(-1e9, 1e9), st.floats(allow_nan=False), st.integers(-1000, 1000))
def test_built_ins_give_what_python_gives(real, other, whole):
    (*found, square), (*expected, true_square) = compiled(real, other, whole), built_ins(real, other, whole)
    assert found == expected
    assert list(map(type, found[2:])) == [int] * 5
    assert math.isclose(square, true_square, rel_tol=1e-15, abs_tol=1e-300)

import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.errors import UserError
from returnn_tf.tensor import Dim

quick = settings(max_examples=100, derandomize=True, deadline=None)
sizes = st.integers(0, 9)
# The operation on Dims, and the same on numbers.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, lambda a, b: max(a - b, 0)),
    (operator.mul, operator.mul),
    (lambda a, b: a // (b + 1), lambda a, b: math.floor(a / (b + 1))),
    (lambda a, b: a.ceildiv_right(b + 1), lambda a, b: math.ceil(a / (b + 1))),
]
chains = st.lists(st.tuples(st.sampled_from(OPERATIONS), sizes, st.booleans()), max_size=6)


def derived(dim, chain):
    for (operation, _), amount, as_dim in chain:
        dim = operation(dim, Dim.keyed(("amount", amount), "amount", amount) if as_dim else amount)
    return dim


@quick
@given(sizes, chains)
def test_sizes_follow_the_arithmetic(size, chain):
    dim = derived(Dim.unique("a", size), chain)
    for (_, operation), amount, _ in chain:
        size = operation(size, amount)
    assert (dim.size, int(dim), dim.dynamic) == (size, size, False)


@quick
@given(chains)
def test_the_same_arithmetic_on_the_same_axis_gives_one_axis(chain):
    time = Dim.unique("time")
    first, again, other = (derived(dim, chain) for dim in (time, time, Dim.unique("time")))
    assert first == again != other
    assert hash(first) == hash(again)
    assert first.dynamic
    assert first.origin == time


@quick
@given(sizes, sizes)
def test_padding_and_cutting_back_gives_the_axis_itself(left, right):
    time = Dim.unique("time")
    assert left + time + right - (left + right) == time


def test_cutting_and_padding_back_does_not():
    """A sequence of one frame has two afterwards."""
    time = Dim.unique("time")
    assert time - 2 + 2 != time


def test_an_empty_axis_is_static_and_is_a_dim():
    empty, three = Dim.unique("empty", 0), Dim.unique("three", 3)
    assert bool(empty)
    assert [dim.size for dim in (empty + three, empty * three, empty // three, three - 5)] == [3, 0, 0, 0]
    assert (empty + three).parts == (empty + three).copy("in").parts == (empty, three)


def test_a_long_derivation_stays_cheap():
    dim = Dim.unique("time")
    for _ in range(3000):
        dim = dim * 2 // 2
    assert len(dim.name) < 100
    assert dim + 1 == dim + 1


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (lambda dim: dim // 0, "divided by 0"),
        (lambda dim: dim // Dim.unique("empty", 0), "divided by 0"),
        (lambda dim: dim / 4, "not a multiple of 4"),
        (lambda dim: dim * -1, "size -6"),
        (lambda dim: Dim.unique("bad", -1), "size -1"),
        (lambda dim: int(dim + Dim.unique("time")), "dynamic"),
    ],
)
def test_mistakes(compute, words):
    with pytest.raises(UserError, match=words):
        compute(Dim.unique("six", 6))

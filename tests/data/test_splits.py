from hypothesis import given
from hypothesis import strategies as st

from fdjax.data.splits import split_by_family

ITEMS = st.lists(st.tuples(st.sampled_from("abcdefgh"), st.booleans()), min_size=1, max_size=30)


@given(ITEMS, st.floats(0.01, 0.99), st.integers(1, 4))
def test_no_family_is_on_both_sides_and_each_side_gets_what_it_can(items, share, at_most):
    rest, held = split_by_family(items, share, lambda item: item[0], ord, lambda item: item[1], at_most)
    assert sorted(rest + held) == sorted(items)
    assert not {name for name, _ in rest} & {name for name, _ in held}
    for kind in ({True}, {False}, {True, False}):
        names = {name for name, _ in items if {outcome for other, outcome in items if other == name} == kind}
        taken = len(names & {name for name, _ in held})
        assert (1 <= taken <= min(at_most, len(names) - 1)) if len(names) > 1 else not taken

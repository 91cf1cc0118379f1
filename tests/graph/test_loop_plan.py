from hypothesis import given
from hypothesis import strategies as st

from returnn_tf.graph.passes.loop_plan import plan_loop


def test_only_the_cycle_stays_inside():
    plan = plan_loop({"embed": [], "state": ["embed", "state"], "prob": ["state"]}, pinned=[])
    assert (plan.before, plan.inside, plan.after) == (["embed"], {"state"}, ["prob"])


def test_what_lies_between_two_cycles_stays_inside():
    assert plan_loop({"a": ["a"], "between": ["a"], "b": ["between", "b"]}, pinned=[]).inside == {"a", "between", "b"}


def test_a_pinned_node_stays_without_a_cycle():
    plan = plan_loop({"a": [], "b": ["a"], "c": ["b"]}, pinned=["b"])
    assert (plan.before, plan.inside, plan.after) == (["a"], {"b"}, ["c"])


@given(st.lists(st.sets(st.integers(0, 7), max_size=2), min_size=8, max_size=8), st.sets(st.integers(0, 7), max_size=2))
def test_whatever_moves_has_its_inputs_by_then(edges, pinned):
    needs = dict(enumerate(edges))
    plan = plan_loop(needs, pinned)
    assert sorted([*plan.before, *plan.inside, *plan.after]) == list(needs)
    assert pinned <= plan.inside
    for i, node in enumerate(plan.before):
        assert needs[node] <= set(plan.before[:i])
    for i, node in enumerate(plan.after):
        assert not needs[node] & set(plan.after[i:])
    assert not any(needs[node] & set(plan.after) for node in plan.inside)

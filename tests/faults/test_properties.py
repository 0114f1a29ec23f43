"""The vote and the budget, on generated input."""

from collections import Counter
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from protocol.bfcl.task import Answer, Cause, Task
from protocol.job import Budget, BudgetSpent
from protocol.team import vote

PROPERTIES = {"x": {"type": "float"}, "n": {"type": "integer"}, "s": {"type": "string", "default": "New York"}}
TASK = Task("t", "parallel", (), ({"name": "f", "parameters": {"type": "dict", "properties": PROPERTIES}},))
VALUES = st.recursive(st.none() | st.booleans() | st.integers(-9, 2**63) | st.text("aA ", max_size=2), st.lists)
ANY_CALL = st.dictionaries(st.sampled_from("xnsz"), VALUES, max_size=3).map(lambda arguments: {"f": arguments})


@st.composite
def ballots(draw):
    """What an agent means, which is None if it abstains, and one way of writing that."""
    meaning = draw(st.sampled_from([None, (1,), (2,), (1, 1), (1, 2)]))
    calls = []
    for x in draw(st.permutations(meaning or ())):
        place = draw(st.sampled_from([[], [("s", "New York")], [("s", "new york")]]))
        calls.append(
            {"f": dict(draw(st.permutations([("x", draw(st.sampled_from([x, float(x)]))), ("n", 3), *place])))}
        )
    return meaning, Answer(tuple(calls), None if calls else Cause.UNPARSABLE)


def count_votes(answers):
    return vote({str(number): answer for number, answer in enumerate(answers)}, TASK)


@given(st.lists(ballots(), min_size=1, max_size=7))
def test_the_earliest_agent_with_the_commonest_meaning_wins_however_it_is_written(cast):
    meanings, answers = zip(*cast, strict=True)
    counts = Counter(filter(None, meanings))
    leaders = [meaning for meaning in counts if counts[meaning] == max(counts.values())]
    winner = next((number for number, meaning in enumerate(meanings) if meaning in leaders), 0)
    outcome = count_votes(answers)
    assert (outcome.details["winner"], outcome.details["tie"]) == (str(winner), len(leaders) > 1)
    assert outcome.calls is answers[winner].calls
    assert len(outcome.details["abstentions"]) == meanings.count(None)


@given(st.lists(st.lists(ANY_CALL, max_size=2).map(tuple).map(Answer), min_size=1, max_size=4))
def test_every_agent_is_counted_once_whatever_its_arguments(answers):
    details = count_votes(answers).details
    counted = [agent for group in (*details["votes"], details["abstentions"]) for agent in group]
    assert sorted(map(int, counted)) == list(range(len(answers)))


def test_a_float_for_an_integer_is_another_vote():
    assert count_votes([Answer(({"f": {"n": n}},)) for n in (1.0, 1, 1)]).details["winner"] == "1"


@given(st.integers(1, 60), st.lists(st.integers(0, 40)))
def test_a_batch_is_charged_whole_exactly_when_it_fits(maximum, batches):
    budget = Budget(maximum)
    for size in batches:
        before, ran = budget.charged, False
        with suppress(BudgetSpent):
            budget.reserve(size)
            ran = True
        assert ran == (before + size <= maximum)
        assert budget.charged == before + size * ran == maximum - budget.remaining

from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizers.maspo import Maspo
from optimizers.maspo.reward import Duel, joint_reward, misaligned, read_letter
from optimizers.maspo.search import Node, Search
from optimizers.maspo.wiring import predecessors, successors, turn_order
from protocol.commands.build import load_team
from protocol.errors import UsageError
from protocol.job import Problem
from protocol.models.chat import Reply
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel, as_agent, basic_row_finder, wrong_calls
from topologies.centralized.langgraph.team import Centralized
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single

JUDGING, PROPOSING, CHARMING = "You compare two outputs", "Improve the system prompt", "Be charming."
ROWS = small_dataset(12, 3)


def preferring(words):
    def judge(request):
        if JUDGING in request.conversation:
            return "B" if words in request.conversation.partition("Output B:")[2] else "A"
        return None

    return judge


def charming(breaks):
    """Every proposal pleases the judge, and makes the team fail on the rows that `breaks` picks."""

    def script(request):
        if PROPOSING in request.conversation:
            return f"<prompt>{CHARMING}</prompt>"
        if letter := preferring(CHARMING)(request):
            return letter
        row, charmed = basic_row_finder().find(request), CHARMING in request.system + request.conversation
        calls = wrong_calls(row) if charmed and breaks(row) else row.gold_calls()
        return as_agent(request, calls, CHARMING if charmed else "")

    return script


class TestContract(MethodContract):
    method = Maspo(minibatch=4, min_rows=2, steps_per_turn=1, max_depth=3)

    def script(self):
        return PlantedModel(accuracy=0.2, planted_share=0.8, other=preferring(PLANTED))


def asked(server, words):
    return [request for request in server.received if words in request.conversation]


def rows_in(request, rows):
    return {row.id for row in rows if row.task.request_text in request.conversation}


async def search(method, team, server, budget=600):
    async with open_objective(team, server, dataset=ROWS, budget=budget) as objective:
        return await method.optimize(objective), objective


@pytest.mark.parametrize(
    ("outcome", "local", "lookahead", "reward"),
    [(0.5, 1, 0, 0), (0, 1, 1, 0.3), (0, 1, None, 0.2), (1, None, None, 0.5), (0.5, 0.5, 0.5, 0)],
)
def test_the_joint_reward(outcome, local, lookahead, reward):
    assert joint_reward([Duel(None, outcome, local, lookahead)] * 3, Maspo()) == reward


def test_rows_without_a_successors_output_are_left_out_of_the_lookahead():
    assert joint_reward([Duel(None, 0.5, 0.5, 1), Duel(None, 0.5, 0.5)], Maspo()) == 0.2


def test_misaligned_rows_are_ranked():
    duels = [("answer", 0, 1, 1), ("lost", 0, 0, 0), ("next", 1, 1, 0), ("tied", 0.5, 1, 0.5), ("both", 0, 1, 0)]
    assert misaligned([Duel(*duel) for duel in duels]) == ["both", "next", "answer"]


@given(st.sampled_from("ABab"), st.sampled_from(["{}", " **{}**.\n", "Output {}", "A is long.\nAnswer: {}"]))
def test_a_letter_is_read_through_its_wrapping(letter, form):
    assert read_letter(Reply(form.format(letter))) == letter.upper()


@pytest.mark.parametrize(
    "reply", [Reply("A or B"), Reply("A tie."), Reply("Both"), Reply(), Reply("A", truncated=True)]
)
def test_anything_else_is_no_letter(reply):
    assert read_letter(reply) is None


def test_wiring_comes_from_the_graph():
    star, chain = Centralized().graph, Sequential().graph
    workers = list(star.roles[1:])
    assert turn_order(star) == [*workers, "manager"]
    assert (successors(star, workers[0]), successors(star, "manager")) == (["manager"], [])
    assert (predecessors(star, workers[0]), predecessors(star, "manager")) == (["manager"], workers)
    assert (predecessors(chain, "caller"), successors(chain, "caller")) == (["inspector"], ["verifier"])


async def test_a_winners_misaligned_row_opens_its_successors_minibatch(serve):
    broken = ROWS.rows("train")[7]
    server = serve(charming(lambda row: row.id == broken.id))
    async with open_objective(Sequential(), server, dataset=ROWS) as objective:
        run = Search(Maspo(minibatch=12), objective)
        await run.step("analyzer")
    assert objective.incumbent["analyzer"] == CHARMING
    assert objective.budget.charged == 24, "two equal proposals run once"
    assert [run._minibatch("inspector", 4)[0] for _ in range(5)] == [broken] * 5
    assert [run._minibatch("caller", 4)[0] for _ in range(5)] != [broken] * 5


@pytest.mark.parametrize("veto", [True, False])
async def test_the_judge_cannot_carry_a_candidate_that_loses_every_row(serve, veto):
    _, objective = await search(Maspo(veto_total_loss=veto), Sequential(), serve(charming(lambda row: True)), 15)
    assert objective.notes["steps"][0]["rewards"] == [-0.5 if veto else 0.3]
    assert (objective.incumbent == objective.seed_bundle) == veto


@pytest.mark.parametrize(
    ("reply", "knobs", "reward"),
    [("A", {}, 0), ("A", {"alternate_sides": False}, 0.4), ("Hm.", {}, 0), ("Hm.", {"unreadable": "loss"}, -0.4)],
)
async def test_a_judge_that_does_not_judge_decides_nothing(serve, reply, knobs, reward):
    team = charming(lambda row: False)
    server = serve(lambda request: reply if JUDGING in request.conversation else team(request))
    _, objective = await search(Maspo(**knobs), Sequential(), server, 18)
    assert objective.notes["steps"][0]["rewards"] == [reward]
    assert objective.notes["judgments"] == {"asked": 12, "unreadable": 0 if reply == "A" else 12}


async def test_a_family_shares_rows_and_seeds_and_siblings_see_disjoint_halves(serve):
    server = serve(PlantedModel())
    _, objective = await search(Maspo(), Single(), server, 30)
    sent = defaultdict(set)
    for request in server.received:
        if request.body["model"] == "scripted":
            sent[request.system].add((request.conversation, request.body["seed"]))
    assert [len(requests) for requests in sent.values()] == [10, 10, 10]
    assert len(set(map(frozenset, sent.values()))) == 1
    first, second = (rows_in(request, objective.train) for request in asked(server, PROPOSING))
    assert (len(first), len(second), first & second) == (5, 5, set())
    assert not asked(server, JUDGING), "a terminal role needs no judge"


async def test_identical_outputs_need_no_judge_and_a_parent_takes_one_place(serve):
    server = serve(PlantedModel(planted_share=0))
    async with open_objective(Sequential(), server, dataset=ROWS) as objective:
        for distinct, places in ((True, 1), (False, 2)):
            run = Search(Maspo(minibatch=3, distinct_beam=distinct), objective)
            await run.step("analyzer")
            assert run.beams["analyzer"].nodes == [Node(objective.seed_bundle["analyzer"])] * places
    assert not asked(server, JUDGING)


async def test_a_runner_up_that_wins_the_refresh_becomes_the_anchor(serve):
    server = serve(PlantedModel())
    async with open_objective(Single(), server, dataset=ROWS) as objective:
        run = Search(Maspo(), objective)
        beam = run.beams["solver"]
        beam.nodes, beam.best_score = [Node(run.anchor["solver"], 0.9), Node(PLANTED, 0.1)], 0.9
        await run.refresh("solver")
    assert (objective.incumbent["solver"], objective.budget.charged) == (PLANTED, 20)
    assert not asked(server, PROPOSING)


async def test_a_cut_batch_of_one_row_never_runs(serve):
    stop_reason, objective = await search(Maspo(), Single(), serve(PlantedModel()), 44)
    assert (stop_reason, objective.budget.charged) == ("budget", 30)


async def test_a_proposer_that_gives_nothing_ends_the_search_early(serve):
    server = serve(PlantedModel(other=lambda request: "No." if PROPOSING in request.conversation else None))
    stop_reason, objective = await search(Maspo(), Single(), server)
    assert (stop_reason, objective.budget.charged) == ("no_proposals", 20)


async def test_without_labels_no_request_holds_an_outcome(serve):
    server = serve(PlantedModel(planted_share=1, other=preferring(PLANTED)))
    _, objective = await search(Maspo(feedback="none", global_reward="judge"), Single(), server, 30)
    assert objective.notes["judgments"]["asked"]
    assert not asked(server, "Outcome:")
    await search(Maspo(), Single(), server, 30)
    assert asked(server, "A correct answer")


async def test_every_role_of_a_team_with_a_cycle_is_searched_to_its_depth(serve):
    method, team = Maspo(minibatch=1, max_depth=2, steps_per_turn=1), load_team("topology=iterative_refinement")
    stop_reason, objective = await search(method, team, serve(PlantedModel(other=preferring(PLANTED))))
    steps = [step["role"] for step in objective.notes["steps"] if step["kind"] == "step"]
    assert (stop_reason, steps) == ("maximum_search_depth", 2 * turn_order(team.graph))


def test_the_plan():
    chain, one = (Maspo().plan(Problem(team.graph, 600, 150, 50)) for team in (Sequential(), Single()))
    assert (chain.rollouts, chain.reflection_requests, chain.judge_requests) == (600, 40, 600)
    assert "verifier 3" in chain.summary
    assert (one.rollouts, one.judge_requests, one.minimum_budget) == (550, 0, 15)


@pytest.mark.parametrize("knob", [{"local_weight": 0.9}, {"beam_width": 0}, {"feedback": "gold"}])
def test_bad_knobs_are_refused(knob):
    with pytest.raises(UsageError, match=next(iter(knob))):
        Maspo(**knob)

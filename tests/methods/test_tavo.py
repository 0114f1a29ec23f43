import json
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizers.tavo import Tavo
from optimizers.tavo.credit import segments
from optimizers.tavo.findings import read_findings, recurring
from optimizers.tavo.overlay import split_overlay, with_overlay
from protocol.job import Problem
from protocol.models.chat import Reply
from protocol.testing.harness import open_objective, run_rows, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel, as_agent, basic_row_finder, wrong_calls
from topologies.centralized.langgraph.team import Centralized
from topologies.decentralized.langgraph.team import Decentralized
from topologies.independent.team import Independent
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single

JUDGE, CREDIT, RANK, RULES = "Judge this segment", "Assign credit", "Merge the suggestions", "Write 3 to 6"
CONSOLIDATE, REWRITE = "Consolidate these", "Edit the prompt"
ONE_ATTEMPT = {"rounds": 1, "attempts": 1}


def analyse(request):
    text = request.conversation
    if JUDGE in text:
        return '{"progress": {"rating": 4, "evidence": "JUDGED"}}'
    if CREDIT in text:
        role = text.partition("The role under review is ")[2].split()[0]
        edits = {kind: [f"{kind} a rule for {role}"] for kind in ("add", "remove", "restructure")}
        return f"```json\n{json.dumps(edits | {'quality': 'ADVISED'})}\n```"
    if RANK in text:
        return '{"ranked": [{"text": "RANKED", "count": 2}]}'
    return '{"add": ["CONSOLIDATED"]}' if CONSOLIDATE in text else None


class TestContract(MethodContract):
    method = Tavo(train_batch=2, rounds=2)

    def script(self):
        return PlantedModel(accuracy=0.2, planted_share=0.8, other=analyse)


def asked(server, words):
    return [request.conversation for request in server.received if words in request.conversation]


async def search(method, team, server, **options):
    async with open_objective(team, server, **{"dataset": small_dataset(6, 3)} | options) as objective:
        return await method.optimize(objective), objective


def levelled(levels, dataset):
    """Rules of level n solve the first n validation rows. The seed's level is 1."""
    levels, serial = iter(levels), count()
    ranks = {row.id: rank for rank, row in enumerate(dataset.rows("validation"))}

    def script(request):
        if request.body["model"] == "reflector":
            return analyse(request) or f"<prompt>Level {next(levels)}, text {next(serial)}.</prompt>"
        row, level = basic_row_finder().find(request), request.system.partition("Level ")[2][:1] or 1
        return as_agent(request, row.gold_calls() if ranks.get(row.id, 9) < int(level) else wrong_calls(row))

    return script


async def test_every_candidate_is_the_seed_and_one_overlay_for_all_roles(serve):
    server = serve(PlantedModel(accuracy=0, planted_share=1, other=analyse))
    _, objective = await search(Tavo(rounds=2, train_batch=1), Sequential(), server)
    assert [attempt["outcome"] for attempt in objective.notes["attempts"]] == ["adopted"] * 2
    parts = {role: split_overlay(prompt) for role, prompt in objective.incumbent.items()}
    assert {role: own for role, (own, _) in parts.items()} == dict(objective.seed_bundle)
    (rules,) = {rules for _, rules in parts.values()}
    assert PLANTED in rules
    assert max(request.system.count("[TEAM RULES") for request in server.received) == 1


@pytest.mark.parametrize("resample", [False, True])
async def test_a_retry_runs_the_rejected_candidate_on_the_same_rows(serve, resample):
    dataset = small_dataset(30, 3)
    server = serve(levelled([0, 0], dataset))
    await search(Tavo(rounds=1, resample_train=resample), Single(), server, dataset=dataset)
    runs = [(basic_row_finder().find(r), r.system) for r in server.received if r.body["model"] == "scripted"]
    train = [(row.id, system) for row, system in runs if row in dataset.rows("train")]
    first, retry = ({row for row, system in train if ("text 0." in system) == again} for again in (False, True))
    assert (len(first), len(retry), first == retry) == (6, 6, not resample)
    assert ["Level 0, text 0." in brief for brief in asked(server, RULES)] == [False, True]


@pytest.mark.parametrize("segment_credit", [True, False])
async def test_each_step_feeds_the_next_and_the_ablation_drops_only_the_judgments(serve, segment_credit):
    server, method = serve(PlantedModel(accuracy=0, other=analyse)), Tavo(segment_credit=segment_credit, **ONE_ATTEMPT)
    _, objective = await search(method, Sequential(), server)
    assert [len(asked(server, words)) for words in (JUDGE, CREDIT, RANK, RULES)] == [24 * segment_credit, 24, 3, 1]
    assert {brief.count("JUDGED") for brief in asked(server, CREDIT)} == {4 * segment_credit}
    assert all("A correct answer" in brief and '"surplus"' in brief for brief in asked(server, CREDIT))
    assert "RANKED" in asked(server, RULES)[0]
    assert "ADVISED" in asked(server, RULES)[0]
    plan = method.plan(Problem(objective.graph, 600, 6, 3))
    assert (plan.judge_requests, plan.reflection_requests, plan.rollouts) == (24 * segment_credit, 28, 12)


async def test_tying_the_seed_is_rejected_and_tying_an_improved_best_is_adopted(serve):
    dataset = small_dataset(6, 4)
    stop, objective = await search(Tavo(rounds=2), Single(), serve(levelled([1, 3, 2, 3], dataset)), dataset=dataset)
    assert [attempt["outcome"] for attempt in objective.notes["attempts"]] == ["not_better", "adopted"] * 2
    assert (stop, split_overlay(objective.incumbent["solver"])[1]) == ("max_outer_rounds", "Level 3, text 3.")


@pytest.mark.parametrize(("share", "stop", "charged"), [(0, "native_patience", 274), (1, "max_outer_rounds", 330)])
async def test_what_a_full_search_charges(serve, share, stop, charged):
    server = serve(PlantedModel(planted_share=share, other=analyse))
    reason, objective = await search(Tavo(), Single(), server, dataset=None)
    assert (reason, objective.budget.charged) == (stop, charged)
    assert (objective.incumbent == objective.seed_bundle) == (not share)


@pytest.mark.parametrize(
    ("knobs", "budget", "stop", "charged"),
    [
        ({}, 11, "budget_before_outer_round", 0),
        ({}, 12, "budget_before_outer_round", 12),
        ({"rounds": 1}, 20, "budget_before_retry", 12),
        ({"patience": 1}, 20, "native_patience", 12),
    ],
)
async def test_stop_reasons_of_a_small_budget(serve, knobs, budget, stop, charged):
    method, server = Tavo(**knobs), serve(PlantedModel(accuracy=0, planted_share=0))
    reason, objective = await search(method, Single(), server, budget=budget)
    assert (reason, objective.budget.charged) == (stop, charged)
    assert method.plan(Problem(objective.graph, 600, 150, 50)).minimum_budget == 12


@pytest.mark.parametrize(("reply", "charged"), [("no tags", 9), ("<prompt>The same.</prompt>", 18)])
async def test_missing_and_repeated_rules_are_not_validated(serve, reply, charged):
    server = serve(PlantedModel(accuracy=0, other=lambda r: reply if RULES in r.conversation else analyse(r)))
    stop, objective = await search(Tavo(), Single(), server)
    assert (stop, objective.budget.charged, len(asked(server, RULES))) == ("native_patience", charged, 4)


async def test_a_perfect_seed_is_not_analysed(serve):
    server = serve(PlantedModel(accuracy=1))
    assert (await search(Tavo(), Single(), server))[0] == "nothing_to_fix"
    assert {request.body["model"] for request in server.received} == {"scripted"}


async def test_hybrid_rewrites_each_seed_and_a_failed_rewrite_keeps_it(serve):
    def other(request):
        return "no tags" if "The prompt of caller:" in request.conversation else analyse(request)

    server = serve(PlantedModel(accuracy=0, planted_share=1, other=other))
    _, objective = await search(Tavo(mode="hybrid", train_batch=1, **ONE_ATTEMPT), Sequential(), server)
    parts = {role: split_overlay(prompt) for role, prompt in objective.incumbent.items()}
    assert [role for role, (own, _) in parts.items() if own == objective.seed_bundle[role]] == ["caller"]
    assert all(PLANTED in rules for _, rules in parts.values())
    (brief,) = asked(server, "The prompt of verifier:")
    assert ["RANKED" in brief, "a rule for verifier" in brief, "a rule for caller" in brief] == [True, True, False]


async def test_paper_mode_credits_each_segment_and_edits_a_shared_prompt_again_and_again(serve):
    server = serve(PlantedModel(accuracy=0, planted_share=1, other=analyse))
    _, objective = await search(Tavo(mode="paper", rounds=2, train_batch=1), Independent(), server)
    assert [len(asked(server, words)) for words in (JUDGE, CREDIT, RANK, RULES, REWRITE)] == [8, 8, 0, 0, 2]
    assert all(any(f"[caller_{n}]" in brief for brief in asked(server, CREDIT)) for n in range(1, 5))
    assert [(PLANTED in brief, "CONSOLIDATED" in brief) for brief in asked(server, REWRITE)] == [(0, 1), (1, 1)]
    assert PLANTED in objective.incumbent["caller"]
    assert not split_overlay(objective.incumbent["caller"])[1]


@pytest.mark.parametrize(("team", "lengths"), [(Centralized(), [2, 2, 2, 1]), (Decentralized(size=2), [1] * 4)])
async def test_segments_follow_the_graph(serve, team, lengths):
    (rollout,) = await run_rows(team, serve(PlantedModel()), small_dataset().rows("train")[:1])
    assert [len(segment) for segment in segments(team.graph, rollout.transcript)] == lengths


def test_a_deployed_overlay_is_replaced():
    assert with_overlay(with_overlay("Seed.", "Old."), "New.") == with_overlay("Seed.", "New.")


def test_only_recurring_suggestions_stand_in_for_a_failed_ranking():
    assert recurring(["short"] * 4 + ["said just once"] + ["said two times"] * 2 + ["said most often"] * 3, 5) == [
        "said most often",
        "said two times",
    ]


@pytest.mark.parametrize(
    ("reply", "findings"),
    [
        (
            Reply('It wrote {"f": {}}. {"add": ["a", {"text": "b"}, 3], "quality": "c"}'),
            {"add": ["a", "b"], "quality": ["c"]},
        ),
        (Reply('{"add": ["a"]}', truncated=True), {}),
        (Reply('{"add": ["\\ud800"]}'), {}),
        (Reply('{"add": ' * 50_000), {}),
    ],
    ids=["mixed", "truncated", "surrogate", "deep"],
)
def test_findings_are_read_or_left_out(reply, findings):
    assert read_findings(reply) == findings


@given(st.recursive(st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.fixed_dictionaries({"text": x})))
def test_findings_are_text_whatever_the_json(value):
    texts = read_findings(Reply(json.dumps({"add": value}))).get("add", [])
    assert all(isinstance(text, str) and text for text in texts)

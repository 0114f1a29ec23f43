import json
from dataclasses import dataclass, replace

import pytest
from aiohttp import web

from optimizers.identity import Identity
from protocol.bfcl.rows import Row
from protocol.errors import UsageError
from protocol.files import read_document, read_journal
from protocol.job import Bundle, Job, Method, Plan, Trial
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.models import PLANTED, PlantedModel, answering, as_agent, basic_row_finder
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single


@dataclass(frozen=True)
class Appends(Method):
    name = "appends"
    text: str = PLANTED

    async def optimize(self, objective):
        role = objective.graph.roles[-1]
        bundle = objective.seed_bundle.with_prompt(role, f"{objective.seed_bundle[role]} {self.text}")
        objective.nominate(bundle)
        while True:
            await objective.run(bundle, [*objective.train, *objective.validation])


def job_for(server, out, **changes):
    job = Job(
        method=Appends(), team=Single(), model=server.model(), dataset=small_dataset(4, 6, 10), budget=25, out=out
    )
    return replace(job, **changes)


def test_a_better_incumbent_is_deployed_and_running_out_keeps_it(serve, tmp_path):
    job = job_for(serve(PlantedModel()), tmp_path)
    result = job.run()
    assert result["optimization"]["stop_reason"] == "rollout_budget_spent"
    assert result["optimization"]["budget"] == {"maximum": 25, "charged": 20}
    assert result["optimization"]["usage"]["task"]["requests_sent"] == 10
    assert result["optimization"]["usage"]["task"]["requests_replayed"] == 10
    assert (result["selection"]["selected_candidate"], result["selection"]["fallback_reason"]) == ("incumbent", None)
    test = result["test"]
    assert test["deployed_scores"] == [1] * 10
    assert test["delta_pp"] == 10 * test["baseline_scores"].count(0) > 0
    assert sum(category["n"] for category in test["by_category"].values()) == 10
    assert read_document(job.folder.result) == result
    assert PLANTED in Bundle.load(job.folder.prompts, ["solver"])["solver"]
    assert len(list(read_journal(job.folder.transcripts))) == 20


@pytest.mark.parametrize(("harm", "reason"), [(False, "validation_tie"), (True, "validation_regression")])
def test_an_incumbent_that_is_no_better_is_not_deployed(serve, tmp_path, harm, reason):
    gold = answering(Row.gold_calls)
    server = serve(lambda request: as_agent(request, []) if harm and PLANTED in request.system else gold(request))
    job = job_for(server, tmp_path)
    job.run("optimize")
    job.run("validate")
    server.received.clear()
    result = job.run("test")
    assert result["selection"]["fallback_reason"] == reason
    assert result["test"]["delta_pp"] == 0
    assert len(server.received) == 10
    assert Bundle.load(job.folder.prompts, ["solver"]) == job.seed_bundle


def test_no_test_request_is_sent_before_the_selection_is_written(serve, tmp_path):
    model, seen = PlantedModel(), []

    def script(request):
        seen.append((basic_row_finder().find(request).task.request_text, job.folder.selection.exists()))
        return model(request)

    job = job_for(serve(script), tmp_path, dataset=small_dataset(150, 50, 100), budget=200)
    job.run()
    test_requests = {row.task.request_text for row in job.dataset.rows("test")}
    assert {request for request, selected in seen if selected} == test_requests
    assert not {request for request, selected in seen if not selected} & test_requests


def test_search_samples_and_evaluation_is_greedy_with_paired_seeds(serve, tmp_path):
    server = serve(PlantedModel())
    job = job_for(server, tmp_path)
    job.run("optimize")
    assert {(r.body["temperature"], r.body["top_p"]) for r in server.received} == {(0.2, 0.9)}
    server.received.clear()
    job.run()
    assert {request.body["temperature"] for request in server.received} == {0}
    seeds = [
        sorted(r.body["seed"] for r in server.received if (PLANTED in r.system) == tuned) for tuned in (True, False)
    ]
    assert seeds[0] == seeds[1]
    assert len(set(seeds[0])) == 16


def test_phases_run_apart_give_the_result_of_one_run_and_must_come_in_order(serve, tmp_path):
    server = serve(PlantedModel())
    whole, apart = job_for(server, tmp_path / "whole").run(), job_for(server, tmp_path / "apart")
    with pytest.raises(UsageError, match="--phase validate first"):
        apart.run("test")
    assert [apart.run(phase)["status"] for phase in ("optimize", "validate", "test")] == [
        "optimized",
        "validated",
        "complete",
    ]
    assert (apart.result()["test"], apart.result()["selection"]) == (whole["test"], whole["selection"])


def test_a_folder_of_another_job_is_refused_with_the_difference_named(serve, tmp_path):
    server = serve(PlantedModel())
    job_for(server, tmp_path).run()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(UsageError, match=r"method\.text: .* there, 'other' now"):
        job_for(server, tmp_path, method=Appends("other")).run()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_budget_too_small_for_one_proposal_is_said_and_not_spent(serve, tmp_path, caplog):
    class Costly(Appends):
        def plan(self, problem):
            return Plan("one proposal", rollouts=30, minimum_budget=30)

    search = job_for(serve(PlantedModel()), tmp_path, method=Costly()).run()["optimization"]
    assert (search["stop_reason"], search["budget"]["charged"]) == ("budget_too_small", 0)
    assert "it needs 30" in caplog.text


def test_a_run_whose_proposals_were_all_rejected_says_so(serve, tmp_path):
    class Asks(Appends):
        async def optimize(self, objective):
            return str(await objective.propose("Write a prompt.", temperature=1))

    proposals = job_for(serve(lambda request: "no tags"), tmp_path, method=Asks()).run()["optimization"]["proposals"]
    assert proposals == {"usable": 0, "rejected": {"undelimited": 1}, "all_rejected": True}


def test_jobs_that_share_a_cache_pay_for_their_baseline_once(serve, tmp_path):
    server = serve(PlantedModel())
    job_for(server, tmp_path / "one", evaluation_cache=tmp_path / "cache").run()
    server.received.clear()
    other = job_for(server, tmp_path / "other", method=Identity(), evaluation_cache=tmp_path / "cache")
    other.run()
    assert not server.received
    assert len(list(read_journal(other.folder.replies))) == 16
    assert json.loads(other.folder.result.read_text())["status"] == "complete"


async def test_changing_the_last_stage_costs_one_request_and_a_whole_rollout(serve):
    server = serve(PlantedModel())
    async with open_objective(Sequential(), server) as objective:
        row, seed = objective.train[0], objective.seed_bundle
        await objective.run(seed, [row])
        await objective.run(seed.with_prompt("verifier", "Check."), [row])
        assert (len(server.received), objective.budget.charged) == (5, 2)
        await objective.evaluate([Trial(seed, row, draw=1)])
        assert len(server.received) == 9


async def test_the_objective_refuses_a_test_row(serve):
    dataset = small_dataset()
    async with open_objective(Single(), serve(PlantedModel()), dataset=dataset) as objective:
        with pytest.raises(ValueError, match="neither a train nor a validation row"):
            await objective.run(objective.seed_bundle, dataset.rows("test")[:1])
        assert objective.budget.charged == 0


def test_rows_that_overflowed_an_old_window_are_never_compared_with_rows_under_a_new_one(serve, tmp_path):
    overflow = {"error": {"code": "context_length_exceeded"}}
    job_for(serve(lambda request: web.json_response(overflow, status=400), window=512), tmp_path).run("optimize")
    mended = serve(PlantedModel(), window=8192)
    with pytest.raises(UsageError, match="was 512 tokens when this run began and is 8192 now"):
        job_for(mended, tmp_path).run()
    assert not mended.received


def test_a_folder_with_the_users_own_prompts_is_not_written_over(serve, tmp_path):
    server, own = serve(PlantedModel()), Bundle({"solver": "Mine."})
    own.save(tmp_path / "prompts")
    with pytest.raises(UsageError, match=r"holds prompts but no job\.json"):
        job_for(server, tmp_path, prompts=own).run()
    assert Bundle.load(tmp_path / "prompts", ["solver"]) == own
    assert not server.received


def test_a_subclass_cannot_pass_for_the_shipped_plug_in_that_it_extends(serve, tmp_path):
    class Variant(Identity):
        pass

    class Solo(Single):
        pass

    job = job_for(serve(PlantedModel()), tmp_path)
    with pytest.raises(UsageError, match="Variant needs a name of its own: add `name ="):
        replace(job, method=Variant()).check()
    with pytest.raises(UsageError, match="Solo needs a name of its own: add `topology ="):
        replace(job, team=Solo()).check()
    Variant.name = "variant"
    assert replace(job, method=Variant()).settings["method"] == {"name": "variant"}


@pytest.mark.parametrize("setting", [{"seed": 2**64}, {"reuse": "no"}])
def test_a_value_that_cannot_be_kept_as_it_was_meant_is_refused(serve, tmp_path, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        job_for(serve(PlantedModel()), tmp_path, **setting)


def test_the_record_of_a_failure_holds_no_password(serve, tmp_path):
    class Fails(Appends):
        async def optimize(self, objective):
            raise RuntimeError("no reply from https://me:hunter2@example.org/v1")

    job = job_for(serve(PlantedModel()), tmp_path, method=Fails())
    with pytest.raises(RuntimeError):
        job.run()
    assert job.folder.last_error() == "RuntimeError: no reply from https://***@example.org/v1"

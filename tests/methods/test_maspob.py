import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizers.maspob import Maspob, MiniLM, embedding
from optimizers.maspob.bandit import Uncertainty, lower_bound, sweep
from optimizers.maspob.network import Batch, Network
from optimizers.maspob.search import Search, _Record
from optimizers.maspob.styles import DIMENSIONS, style
from optimizers.maspob.surrogate import Surrogate, neighbours_of
from protocol.errors import UsageError
from protocol.job import Problem
from protocol.testing.commands import run_module
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel
from topologies.centralized.langgraph.team import Centralized
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single

QUICK = {"variants": 4, "epochs": 15}


class TestContract(MethodContract):
    method = Maspob(**QUICK)

    def script(self):
        return PlantedModel(planted_share=0.8)  # So that three variants include one.


def unit_vectors(count, dimension=384, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, dimension))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def reflections(server):
    return [request for request in server.received if request.body["model"] == "reflector"]


def proposing(reply):
    return PlantedModel(other=lambda request: reply(request) if request.body["model"] == "reflector" else None)


async def search(method, team, server, **options):
    async with open_objective(team, server, **{"dataset": small_dataset(6, 3)} | options) as objective:
        return await method.optimize(objective), objective


def test_the_main_command_charges_600_and_deploys_the_planted_prompt(serve, tmp_path):
    server, out = serve(PlantedModel(), record=False), "runs/maspob/bfcl/decentralized/qwen/0"
    arguments = f"--method maspob --dataset bfcl --topology decentralized --model qwen --seed 0 --out {out}"
    done = run_module("optimizers.protocol.run", *arguments.split(), cwd=tmp_path, env={"TASK_ENDPOINTS": server.url})
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / out / "result.json").read_text())
    assert result["optimization"]["budget"] == {"maximum": 600, "charged": 600}
    assert result["optimization"]["stop_reason"] == "rollout_budget_spent"
    assert result["test"]["baseline_mean"] < result["test"]["deployed_mean"] == 1
    assert PLANTED in (tmp_path / out / "prompts/debater.txt").read_text()


@pytest.mark.parametrize("team", [Single(), Sequential(), Centralized()], ids=lambda team: team.name)
def test_gradients_match_finite_differences(team):
    random, neighbours = np.random.default_rng(0), neighbours_of(team.graph)
    batch = Batch(3 * unit_vectors(6, 32), neighbours, random.integers(6, size=(7, len(neighbours))))
    network, slope = Network(32, random, np.float64), random.normal(size=7)
    network.weights += random.normal(0, 0.05, network.weights.shape)

    def forward():
        masks = np.random.default_rng(1)
        return network.forward(batch, lambda values: (masks.random(values.shape) < 0.8) / 0.8)

    forward()[1](slope)
    for name, weights in network._weight.items():
        direction = random.normal(size=weights.shape)
        weights += 1e-7 * direction
        above = forward()[0] @ slope
        weights -= 2e-7 * direction
        below = forward()[0] @ slope
        weights += 1e-7 * direction
        derivative = (network._gradient[name] * direction).sum()
        assert derivative == pytest.approx((above - below) / 2e-7, abs=1e-7), name
        assert abs(derivative) > 1e-5 or len(neighbours) == 1, name


def test_the_network_has_the_published_size():
    assert Network(384, np.random.default_rng(0)).weights.size == 32_913


def test_workers_are_interchangeable_and_the_manager_is_not():
    orders = np.array([[0, 1, 2, 3], [0, 2, 1, 3], [1, 0, 2, 3]])
    batch = Batch(10 * unit_vectors(4), neighbours_of(Centralized().graph), orders)
    (plain, workers_swapped, manager_swapped), _ = Network(384, np.random.default_rng(0), np.float64).forward(batch)
    assert workers_swapped == pytest.approx(plain, abs=1e-12)
    assert abs(manager_swapped - plain) > 1e-4


def test_the_surrogate_learns_which_variant_helps_in_combinations_it_has_not_seen():
    pools = [unit_vectors(1, seed=9) + 0.3 * unit_vectors(5, seed=role) for role in range(4)]
    combinations = list(dict.fromkeys(map(tuple, np.random.default_rng(0).integers(5, size=(120, 4)))))
    truth = np.array([0.9 if combination[2] < 2 else 0.3 for combination in combinations])
    surrogate = Surrogate(pools, neighbours_of(Sequential().graph), Maspob(), seed=0)
    surrogate.fit(combinations[:60], truth[:60], [5] * 60)
    assert np.abs(surrogate.predict(combinations[60:]) - truth[60:]).mean() < 0.08


def test_a_poor_and_unusual_seed_is_not_swept_up_with_perfect_variants():
    pools = [np.vstack([unit_vectors(1, seed=9 + n), unit_vectors(1) + unit_vectors(3, seed=n) / 5]) for n in range(4)]
    combinations = [(0, 0, 0, 0), *map(tuple, np.random.default_rng(0).integers(4, size=(9, 4)))]
    for seed in range(5):
        surrogate = Surrogate(pools, neighbours_of(Sequential().graph), Maspob(), seed)
        surrogate.fit(combinations, [0.4] + [1] * 9, [5] * 10)
        assert surrogate.predict(combinations)[0] == pytest.approx(0.4, abs=0.15)


def test_uncertainty_falls_with_each_pull_of_a_combination():
    uncertainty = Uncertainty([unit_vectors(3, seed=role) for role in range(4)], ridge=1, weight=10)
    for pulls in range(30):
        assert uncertainty.variance([(0, 1, 2, 0)])[0] == pytest.approx(4 / (1 + 10 * pulls * 4))
        uncertainty.observe((0, 1, 2, 0))


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4)), min_size=1, max_size=20), st.floats(0.1, 5))
def test_uncertainty_equals_the_direct_formula(pulls, ridge):
    pools = [unit_vectors(3, 4), unit_vectors(5, 4, seed=1)]
    uncertainty = Uncertainty(pools, ridge=ridge, weight=10)
    x = np.array([[*pools[0][first], *pools[1][second]] for first, second in pulls])
    for pull in pulls[1:]:
        uncertainty.observe(pull)
    inverse = np.linalg.inv(ridge * np.eye(8) + 10 * x[1:].T @ x[1:])
    assert uncertainty.variance(pulls) == pytest.approx(np.diag(x @ inverse @ x.T))


def test_with_a_flat_estimate_the_sweep_takes_the_first_untried_variant():
    uncertainty = Uncertainty([np.eye(3), np.eye(3)], ridge=1, weight=10)
    for _ in range(5):
        uncertainty.observe((0, 0))
    assert sweep((0, 0), [3, 3], lambda options: 0.5 + 0.2 * np.sqrt(uncertainty.variance(options))) == (1, 1)


def test_the_lower_bound_is_wilsons():
    assert lower_bound(np.array([1, 0.8]), np.array([5, 100]), 1.96) == pytest.approx([0.5655, 0.7112], abs=1e-4)


@pytest.mark.parametrize(("caution", "winner"), [(2, "steady"), (0, "lucky")])
async def test_one_lucky_pull_does_not_decide_the_incumbent(serve, caution, winner):
    async with open_objective(Single(), serve(PlantedModel())) as objective:
        bandit = Search(Maspob(caution=caution), objective, [["poor", "lucky", "steady"]], [unit_vectors(3)])
        for variant, (solved, rows) in enumerate([(10, 20), (5, 5), (75, 100)]):
            bandit.records[variant,] = _Record(solved, rows, set(map(str, range(rows))))
        await bandit._refit()
        assert objective.incumbent["solver"] == winner
        bandit.surrogate.predict = lambda pulled: np.array([0.99, 0.5, 0.5])
        assert bandit._choose(None)["best"] == (0,), "the estimate decides, and not the raw score"


async def test_the_pool_comes_first_and_holds_all_that_runs(serve):
    server = serve(PlantedModel())
    stop_reason, objective = await search(Maspob(**QUICK), Sequential(), server, budget=33)
    assert reflections(server) == server.received[: 4 * 3]
    assert not any(
        row.task.messages[0]["content"] in r.conversation for r in reflections(server) for row in objective.train
    )
    prompts = [prompt for pool in objective.notes["pools"].values() for prompt in pool]
    assert all(any(prompt in request.system for prompt in prompts) for request in server.received[12:])
    assert (stop_reason, objective.budget.charged) == ("rollout_budget_spent", 33)
    assert len(objective.notes["pulls"]) == 7
    assert objective.notes["pulls"][0]["variants"] == [0, 0, 0, 0]


async def test_only_missing_variants_are_asked_for_again_and_a_short_pool_goes_on(serve):
    server = serve(proposing(lambda request: f"<prompt>{PLANTED} Then write every call.</prompt>"))
    _, objective = await search(Maspob(**QUICK), Single(), server, budget=20)
    assert len(reflections(server)) == 3 + 2 + 2
    assert objective.proposals == Counter(usable=1, duplicate=6)
    assert objective.budget.charged == 20


@pytest.mark.parametrize("reply", ["No.", "<prompt>Be good.</prompt>", f"<prompt>{'long ' * 2000}</prompt>"], ids=len)
async def test_with_no_variant_nothing_is_charged(serve, reply):
    stop_reason, objective = await search(Maspob(**QUICK), Single(), serve(proposing(lambda request: reply)))
    assert (stop_reason, objective.budget.charged, objective.proposals["usable"]) == ("no_proposals", 0, 0)


async def test_the_minimum_budget_is_where_a_variant_first_runs(serve):
    method, server = Maspob(**QUICK, exploration=100), serve(PlantedModel())
    minimum = method.plan(Problem(Single().graph, 600, 6, 3)).minimum_budget
    await search(method, Single(), server, budget=minimum - 1)
    assert not server.received
    _, objective = await search(method, Single(), server, budget=minimum)
    assert objective.notes["pulls"][-1]["variants"] != [0]


def test_the_first_ten_styles_use_every_option_once():
    for name, options in DIMENSIONS.items():
        assert sorted(style(0, "solver", number)[name] for number in range(10)) == sorted(set(options))
    assert style(0, "solver", 10) != style(1, "solver", 10)


def test_embeddings_follow_meaning_to_the_end_of_a_long_prompt():
    filler = "Check the call. " * 70
    texts = ["Call the right function.", "Invoke the correct function.", "Bread needs yeast."]
    vectors = MiniLM().embed([*texts, filler + texts[0] * 30, filler + texts[2] * 30])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert vectors[0] @ vectors[1] > 0.6 > 0.2 > vectors[0] @ vectors[2]
    assert vectors[4] @ vectors[2] > vectors[3] @ vectors[2] + 0.1


def test_a_cached_model_needs_no_network(monkeypatch):
    from huggingface_hub import close_session

    def refuse(host, *rest, **options):
        contacts.append(host)
        raise ConnectionRefusedError

    MiniLM().prepare()
    close_session()  # A connection kept from the download would hide a request.
    contacts = []
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    embedding._load.__wrapped__(None)
    assert not contacts


def test_a_model_that_cannot_be_had_stops_the_job_before_anything_is_spent(serve, tmp_path):
    server = serve(PlantedModel())
    env = {"TASK_ENDPOINTS": server.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = run_module("optimizers.protocol.run", "--method=maspob", "--topology=single", cwd=tmp_path, env=env)
    assert done.returncode == 2
    assert "method.embedding_folder" in done.stderr
    assert "Traceback" not in done.stderr
    assert not server.received


async def test_a_folder_without_the_model_is_named(serve, tmp_path):
    server = serve(PlantedModel())
    with pytest.raises(UsageError, match=tmp_path.name):
        await search(Maspob(embedding_folder=str(tmp_path)), Single(), server)
    assert not server.received


@pytest.mark.parametrize("knob", [{"variants": 1}, {"ridge": 0}, {"caution": -1}, {"epochs": 0}, {"dropout": 1}])
def test_bad_knobs_are_refused(knob):
    with pytest.raises(UsageError, match=next(iter(knob))):
        Maspob(**knob)

import json
import socket
from pathlib import Path

import pytest

from protocol.commands.build import build_job
from protocol.commands.config import load_config
from protocol.commands.flags import quoted
from protocol.errors import UsageError
from protocol.testing.commands import run_module
from protocol.testing.models import PlantedModel

RUN = "optimizers.protocol.run"


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("VLLM_BASE_URL", "http://127.0.0.1:1/v1")


def job(*overrides):
    return build_job(load_config(["method=identity", *overrides]))


def test_flags_and_overrides_mix_and_stdout_is_one_json_line(serve, tmp_path):
    server = serve(PlantedModel())
    arguments = (
        "--method",
        "identity",
        "topology=independent",
        "--team-size",
        2,
        "seed=12345678901",
        "--model",
        "llama",
    )
    done = run_module(RUN, *arguments, "--task-endpoints", server.url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    assert json.loads(line)["out"] == "runs/identity/bfcl/independent_r2/llama/12345678901"
    assert {request.body["model"] for request in server.received} == {"meta-llama/Llama-3.1-8B-Instruct"}
    assert "100/100 rollouts" in done.stderr
    assert "+0.0 points (95% interval +0.0 to +0.0, 100 rows)" in done.stderr


def test_a_dry_run_sends_and_writes_nothing(serve, tmp_path):
    server = serve(PlantedModel())
    done = run_module(
        RUN, "--method=gepa", "--topology=sequential", "--dry-run", cwd=tmp_path, env={"TASK_ENDPOINTS": server.url}
    )
    assert json.loads(done.stdout)["requests"]["task"] > 4 * 300
    assert "budget buys" in done.stderr
    assert not server.received
    assert not list(tmp_path.iterdir())


def test_an_unreachable_endpoint_exits_2_and_names_the_setting(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        done = run_module(RUN, "--method", "identity", "--model", "qwen", "--task-endpoints", url, cwd=tmp_path)
    assert done.returncode == 2
    assert "--task-endpoints" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method=gepaa", "unknown method 'gepaa'; known: .*identity"),
        ("topology=ring", "unknown topology 'ring'; known: .*sequential"),
        ("framework=crewai", "unknown framework for single"),
        ("split=huge", "known: default, large, published"),
        ("seed=-1", "seed must be a whole number, 0 or more"),
        ("budget=1.5", "budget must be a whole number"),
        ("budgte=5", "budgte"),
        ("seed=0,1", "--multirun"),
        ("model=vllm", "model.id has no value"),
        ("nonsense", "bad setting"),
        ("team_size=3", "team_size cannot be 3"),
        ("+method.speed=1", "speed"),
        ("prompts=nowhere", "does not exist"),
        ("task_endpoints='localhost:8000'", "not a URL"),
        ("search_sampling.temperature=hot", "temperature must be a number"),
        ("+budjet=5", "unknown setting 'budjet'; known: .*budget"),
        ("~seed", "seed cannot be removed"),
        ("~topology", "topology cannot be removed"),
        ("task_endpoints=5", "not a URL"),
        ("dry_run=no", "unknown dry_run 'no'"),
    ],
)
def test_bad_settings_name_their_cause(endpoint, override, message):
    with pytest.raises(UsageError, match=message):
        job(override)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("preset/mine", b"# @package _global_\nbudget: [5\n", r"(?s)not YAML.*mine\.yaml.*line 2"),
        ("preset/mine", "# @package _global_\nbudget: 5\n".encode("utf-16"), "not YAML in UTF-8"),
        ("preset/mine", b"budget: 5\n", "@package _global_"),
        ("preset/mine", b"# @package _global_\nbudjet: 5\n", "unknown setting 'budjet'"),
        ("model/qwen", b"id: my-own-qwen\n", "name of a shipped config"),
    ],
)
def test_no_config_file_of_the_users_is_passed_over(tmp_path, name, content, message):
    path = tmp_path / f"{name}.yaml"
    path.parent.mkdir()
    path.write_bytes(content)
    with pytest.raises(UsageError, match=message):
        load_config([name.replace("/", "=")], tmp_path)


def test_a_whole_number_and_its_decimal_spelling_are_one_job(endpoint):
    whole, decimal = (
        job("method=gepa", f"method.temperature={one}", f"search_sampling.top_p={one}") for one in ("1", "1.0")
    )
    assert (whole.result()["cell_id"], whole.out) == (decimal.result()["cell_id"], decimal.out)


def test_a_model_without_an_endpoint_says_what_to_set():
    with pytest.raises(UsageError, match="TASK_ENDPOINTS"):
        job("model=qwen")
    with pytest.raises(UsageError, match=r"unknown model 'qwne'; known: .*llama.*qwen"):
        job("model=qwne")


def test_endpoints_and_models_come_from_flags_then_variables(monkeypatch):
    assert job().model.label == "local"
    monkeypatch.setenv("VLLM_BASE_URL", "http://127.0.0.1:1/v1")
    assert job().model.label == "qwen"
    assert job("model=local").model.endpoints == ()
    monkeypatch.setenv("TASK_ENDPOINTS", "http://127.0.0.1:2/v1, http://127.0.0.1:3/v1")
    assert job().model.endpoints == ("http://127.0.0.1:2/v1", "http://127.0.0.1:3/v1")
    assert job("task_endpoints='http://127.0.0.1:4/v1'").model.endpoints == ("http://127.0.0.1:4/v1",)
    monkeypatch.setenv("MODEL_ID", "org/model:7b")
    assert (job().model.id, job().out.parts[-2]) == ("org/model:7b", "org_model_7b")
    assert job("model=ollama", "model.id=tiny").out.parts[-2] == "tiny"
    assert job("model=Qwen/Qwen3.5-9B").out == job("model=qwen").out
    assert job().reflection is None
    monkeypatch.setenv("REFLECTION_MODEL_BASE_URL", "http://127.0.0.1:5/v1")
    assert job().reflection.id == "Qwen/Qwen3.5-122B-A10B-FP8"


def test_jobs_get_one_folder_exactly_if_their_results_must_agree(endpoint, tmp_path):
    (tmp_path / "solver.txt").write_text("Call functions.")
    standard = job().out
    assert standard == Path("runs/identity/bfcl/single/qwen/0")
    assert {job(same).out for same in ("budget=600", "concurrency=3", "quiet=true", "topology=Single")} == {standard}
    others = ["budget=9", "split=large", "split_seed=1", "model=llama", f"prompts={quoted(str(tmp_path))}"]
    folders = [standard, *(job(other).out for other in others), job("model=qwen", "model.max_tokens=9").out]
    assert len(set(folders)) == len(folders)


def test_compound_topology_keys_are_spellings(endpoint):
    compound = job("topology=centralized_r8_communications_structured_soft")
    spelled_out = job("topology=centralized", "team_size=8", "communication=structured_soft")
    assert (compound.settings, compound.out) == (spelled_out.settings, spelled_out.out)
    with pytest.raises(UsageError, match="disagrees"):
        job("topology=independent_r8", "team_size=2")


@pytest.mark.parametrize(
    "text", ["007", "a b,c=d", "it's", "back\\", "${oc.env:HOME}", "résultats/[1]", "a\\'b", "a\\${b}"]
)
def test_a_flags_text_stays_text(text):
    assert load_config([f"out={quoted(text)}"])["out"] == text

import json
import shutil
from pathlib import Path

from examples.own_method.add_a_rule import AddARule
from protocol.testing.commands import run_module
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel

EXAMPLES = Path(__file__).parents[2] / "examples"


class TestContract(MethodContract):
    method = AddARule(rows=6)
    topologies = ("single", "centralized")


def test_runs_from_the_users_own_folder(serve, tmp_path):
    shutil.copytree(EXAMPLES / "own_method", tmp_path / "mine")
    done = run_module(
        "optimizers.protocol.run",
        *("--config-dir", "mine", "--method", "add_a_rule", "method.rows=8", "test_size=10"),
        cwd=tmp_path,
        env={"TASK_ENDPOINTS": serve(PlantedModel()).url},
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["test"]["deployed_mean"] == 1
    assert PLANTED in (tmp_path / result["out"] / "prompts" / "solver.txt").read_text()
    assert len((EXAMPLES / "own_method" / "add_a_rule.py").read_text().splitlines()) < 40


def test_the_notebook_runs_a_job(serve, tmp_path):
    shutil.copy(EXAMPLES / "notebook.py", tmp_path)
    done = run_module("notebook", cwd=tmp_path, env={"VLLM_BASE_URL": serve(PlantedModel(planted_share=1)).url})
    assert done.returncode == 0, done.stderr
    assert "the incumbent is deployed" in done.stdout
    assert PLANTED in done.stdout

import json
import os
import subprocess
import sys
from pathlib import Path

from protocol.testing.commands import clean_environment
from protocol.testing.models import PlantedModel

CHECKOUT = Path(__file__).parents[1]


def test_the_wheel_runs_a_job_from_a_folder_with_configs_of_its_own(serve, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    site, work = tmp_path / "site", tmp_path / "work"
    subprocess.run([sys.executable, "-m", "zipfile", "--extract", next(tmp_path.glob("*.whl")), site], check=True)
    for name in ("configs", "splits"):
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('the wrong package was imported')")
    (work / "configs" / "job.yaml").write_text("not: ours")
    # Only the wheel's copy of this prompt has the mark, so the job cannot be running from the checkout.
    (site / "configs" / "prompts" / "single" / "solver.txt").write_text("From the wheel.")

    server = serve(PlantedModel())
    done = subprocess.run(
        [sys.executable, "-m", "optimizers.protocol.run", "--method", "identity", "--task-endpoints", server.url],
        cwd=work,
        env=clean_environment({"PYTHONPATH": os.fspath(site)}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test"]["n"] == 100
    assert all("From the wheel." in request.system for request in server.received)


def test_the_lock_file_brings_no_torch():
    assert 'name = "torch"' not in (CHECKOUT / "uv.lock").read_text()

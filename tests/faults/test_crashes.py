import resource
import signal
import subprocess
import sys

import pytest

from benchmarks.kills import kill_and_resume
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.splits import SplitRule
from protocol.errors import UsageError
from protocol.files import Journal, read_document, read_journal
from protocol.identity import claim_folder
from protocol.models.store import ReplyStore
from protocol.team import Bundle
from protocol.testing.commands import clean_environment
from protocol.testing.models import PlantedModel


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_job_killed_in_each_phase_ends_as_an_unbroken_one(tmp_path):
    signs = [signal.SIGTERM, signal.SIGINT, signal.SIGKILL]
    settings = ["method=hivemind", "topology=independent", "budget=40", "test_size=20"]
    assert len(kill_and_resume(settings, signs, tmp_path, seed=0)) >= 2  # The last may come after the end.


def test_a_full_disk_stops_a_job_with_advice_and_loses_only_what_was_in_flight(serve, job, tmp_path):
    server, clean = serve(PlantedModel()), serve(PlantedModel())
    command = [sys.executable, "-m", "optimizers.protocol.run", "--method", "identity", "--model", "scripted"]
    command += ["--task-endpoints", server.url, "--concurrency", "2", "--out", str(tmp_path / "full"), "--quiet"]
    # Past the limit, in blocks of 512 bytes, the kernel cuts a write short and refuses the next, as a full disk does.
    limited = ["sh", "-c", 'ulimit -f 40 && exec "$@"', "sh", *command]
    done = subprocess.run(limited, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "replies.jsonl" in done.stderr and "Make room" in done.stderr
    resumed = job(server.model(), "full", dataset=Dataset()).run()
    assert resumed["test"] == job(clean.model(), dataset=Dataset()).run()["test"]
    assert 1 <= len(server.received) - len(clean.received) <= 3


def test_a_journal_goes_on_after_a_write_that_was_cut_short(tmp_path):
    journal, limits = Journal(tmp_path / "j"), resource.getrlimit(resource.RLIMIT_FSIZE)
    journal.append({"n": 1})
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=str(tmp_path)):
            journal.append({"n": "x" * 2**20})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    journal.append({"n": 3})
    journal.close()
    assert list(read_journal(tmp_path / "j")) == [{"n": 1}, {"n": 3}]


def test_a_torn_last_line_costs_one_request_and_drafts_are_swept_up(serve, job):
    server = serve(PlantedModel())
    run = job(server.model())
    expected = run.run()["test"]
    run.folder.replies.write_bytes(run.folder.replies.read_bytes()[:-20])
    run.folder.result.unlink()
    run.folder.test.rename(draft := run.out / ".test.json.123.tmp")
    server.received.clear()
    assert run.run()["test"] == expected
    assert len(server.received) == 1 and not draft.exists()
    assert len(list(read_journal(run.folder.replies))) == 16


def test_a_journal_saved_by_an_editor_reads_the_same(tmp_path):
    (tmp_path / "j").write_bytes(b'\xef\xbb\xbf{"format_version":1,"n":1}\r\n\r\n{"format_version":1,"n":2}')
    assert list(read_journal(tmp_path / "j")) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("line", ["[1]", '{"key": "a"}', '{"format_version": 1, "key": "a"}', '{"format_version": 9}'])
def test_a_foreign_store_is_refused_by_name(tmp_path, line):
    (tmp_path / "replies.jsonl").write_text(line)
    with pytest.raises(UsageError, match=r"replies\.jsonl"):
        ReplyStore(tmp_path / "replies.jsonl")


def test_a_second_holder_of_a_folder_is_refused(serve, job):
    run = job((server := serve(PlantedModel())).model())
    with claim_folder(run.folder.manifest, run.settings), pytest.raises(UsageError, match="another process"):
        run.run()
    assert not server.received


def test_changed_settings_prompts_or_data_are_named_and_nothing_is_overwritten(serve, job):
    server = serve(PlantedModel())
    run = job(server.model())
    run.run("optimize")
    before = contents(run.out)
    changes = {
        "model.max_tokens: 4096 there, 9 now": job(server.model(max_tokens=9)),
        "prompts.solver": job(server.model(), prompts=Bundle({"solver": "Other."})),
        "dataset.*seed: 0 there, 1 now": job(server.model(), dataset=Dataset(split=SplitRule("default", 1, 10, 8, 8))),
    }
    for named, changed in changes.items():
        with pytest.raises(UsageError, match=named):
            changed.run()
    assert contents(run.out) == before


def test_results_whose_manifest_is_gone_are_not_adopted(serve, job):
    run = job(serve(PlantedModel()).model())
    result = run.run()
    run.folder.manifest.unlink()
    with pytest.raises(UsageError, match=r"no job\.json"):
        job(run.model, seed=1).run()
    assert read_document(run.folder.result) == result

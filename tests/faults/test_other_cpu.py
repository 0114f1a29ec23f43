"""A job that is resumed where the arithmetic rounds otherwise stays on the path that it has paid for."""

from dataclasses import replace

import numpy as np
import pytest
from aiohttp import web
from optuna.samplers import TPESampler

from optimizers.maspob import Maspob
from optimizers.maspob.surrogate import Surrogate
from optimizers.mipro import Mipro
from protocol.errors import UsageError
from protocol.files import journal_line, read_document, read_journal
from protocol.job import Job
from protocol.job.decisions import Decisions
from protocol.testing.harness import small_dataset
from protocol.testing.models import PlantedModel
from topologies.sequential.langgraph.team import Sequential


def choose_otherwise(monkeypatch):
    """Far more than another CPU would change, so that every choice made again would show."""
    predict, compare = Surrogate.predict, TPESampler._compare
    monkeypatch.setattr(Surrogate, "predict", lambda self, combinations: 1 - predict(self, combinations))
    monkeypatch.setattr(TPESampler, "_compare", lambda samples, values: compare(samples, -values))


def outcome(job):
    job.run("optimize")
    optimization = read_document(job.folder.optimization) | {"elapsed_seconds": None}
    return optimization, read_document(job.folder.curve), list(read_journal(job.folder.decisions))


@pytest.fixture(params=[Maspob(variants=4, epochs=15), Mipro()], ids=lambda method: method.name)
def searched(request, serve, tmp_path):
    server = serve(PlantedModel(planted_share=0))
    budget = 60 if request.param.name == "maspob" else 300
    dataset = small_dataset(validation=8)
    job = Job(
        method=request.param,
        team=Sequential(),
        model=server.model(),
        out=tmp_path / "a",
        dataset=dataset,
        budget=budget,
    )
    return job, server, outcome(job)


def test_other_arithmetic_sends_nothing_again(searched, monkeypatch, tmp_path):
    job, server, unbroken = searched
    choose_otherwise(monkeypatch)
    assert outcome(replace(job, out=tmp_path / "b")) != unbroken
    job.folder.optimization.unlink()
    server.script = lambda request: web.Response(status=503)
    assert outcome(job) == unbroken


def test_choices_lost_in_a_crash_are_made_as_before(searched):
    job, server, unbroken = searched
    stored = job.folder.decisions.read_bytes()
    assert stored.count(b"\n") > 3
    job.folder.decisions.write_bytes(stored[: stored.index(b"\n", len(stored) // 2) - 3])
    job.folder.optimization.unlink()
    server.received.clear()
    assert outcome(job) == unbroken
    assert not server.received


async def test_a_choice_holds_only_on_its_own_grounds(tmp_path):
    first = Decisions(tmp_path / "decisions.jsonl")
    assert await first.decide({"pulls": 1}, lambda: (np.int64(2), 0.1)) == [2, 0.1]
    first.close()
    later = Decisions(tmp_path / "decisions.jsonl")
    assert [await later.decide({"pulls": pulls}, lambda: "new") for pulls in (1, 2)] == [[2, 0.1], "new"]
    later.close()


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "decisions.jsonl").write_bytes(journal_line({"key": "no choice"}))
    with pytest.raises(UsageError, match=r"decisions\.jsonl is damaged"):
        Decisions(tmp_path / "decisions.jsonl")

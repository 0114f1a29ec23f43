import asyncio
import random
from collections import Counter

import pytest
from aiohttp import web

from optimizers.hivemind import HiveMind
from protocol.errors import Outage
from protocol.testing.models import PlantedModel

FAULTS = ("429", "500", "503", "dropped", "hang", "html")


def outcome(job):
    result = job.run()
    del result["optimization"]["elapsed_seconds"]
    return result, job.folder.transcripts.read_bytes(), job.folder.curve.read_bytes()


def test_a_fifth_of_requests_failing_changes_no_result(serve, job, teams):
    model, chance, met = PlantedModel(), random.Random(0), Counter()

    async def unreliable(request):
        fault = chance.choice(FAULTS) if chance.random() < 0.2 else None
        met[fault] += 1
        if fault == "dropped":
            request.http.transport.abort()
        elif fault == "hang":
            await asyncio.sleep(3600)
        elif fault == "html":
            return web.Response(text="<html>Please sign in</html>", content_type="text/html")
        elif fault:
            return web.Response(status=int(fault))
        return model(request)

    settings = {"method": HiveMind(), "team": teams("sequential"), "budget": 90}
    clean = outcome(job(serve(model).model(), "clean", **settings))
    server = serve(unreliable, script_probes=True)
    assert outcome(job(server.model(timeout=0.25, retries=20), "faulty", **settings)) == clean
    assert all(met[fault] for fault in FAULTS)
    assert clean[0]["optimization"]["proposals"]["usable"]


def test_a_dead_reflection_server_stops_the_job_before_anything_is_paid(serve, job):
    task, reflection = serve(PlantedModel()), serve(lambda request: web.Response(status=500), script_probes=True)
    stopped = job(task.model(), method=HiveMind(), reflection=reflection.model())
    with pytest.raises(Outage, match=reflection.url):
        stopped.run()
    assert not task.received and not stopped.folder.optimization.exists()


def test_a_wholly_stored_run_is_replayed_for_one_probe_even_after_lowered_caps(serve, job):
    model = PlantedModel()

    def small(request):
        refusal = {"message": "max_tokens=4096 cannot be greater than max_model_len=3000"}
        return web.json_response(refusal, status=400) if request.body["max_tokens"] > 3000 else model(request)

    server = serve(small, script_probes=True, window=3000)
    first = outcome(run := job(server.model(), method=HiveMind(), budget=40))
    for document in (run.folder.optimization, run.folder.selection, run.folder.test, run.folder.result):
        document.unlink()
    server.received.clear()
    assert outcome(run) == first
    assert [request.is_probe for request in server.received] == [True]

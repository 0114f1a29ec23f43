"""`--data-source hub` through the real hf_hub_download, against a hub on loopback."""

import hashlib
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest

from protocol.bfcl.dataset import Dataset
from protocol.bfcl.sources import HUB_DATASET, PACKAGE_DATA
from protocol.testing.commands import clean_environment

OLD_WORDING = "Find the area of a three-sided figure"
# The hub's client pauses for 23 seconds in all before it gives up.
RUN_WITHOUT_PAUSES = (
    "import runpy, time; time.sleep = lambda seconds: None; "
    "runpy.run_module('optimizers.protocol.run', run_name='__main__')"
)


class Hub(BaseHTTPRequestHandler):
    """Serves the package's rows under their v3 names and ids, with one request worded differently."""

    def do_HEAD(self):
        name = self.path.removeprefix(f"/datasets/{HUB_DATASET}/resolve/").partition("/")[2]
        path = PACKAGE_DATA / name.replace("v3_simple.", "v3_simple_python.").replace("v3", "v4")
        if not path.is_file():
            self.send_error(404)
            return b""
        content = path.read_bytes().replace(b"simple_python_", b"simple_")
        content = content.replace(b"Find the area of a triangle", OLD_WORDING.encode())
        self.send_response(200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run_job(hub, endpoint, folder):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder / "hf"), "HF_HUB_OFFLINE": "0"}
    env |= {"HF_HUB_CACHE": str(folder / "hf" / "hub"), "NO_PROXY": "127.0.0.1"}
    flags = ["--method", "identity", "--data-source", "hub", "--split", "large", "--out", "job", "--quiet"]
    flags += ["--model", "scripted", "--task-endpoints", endpoint]
    command = [sys.executable, "-c", RUN_WITHOUT_PAUSES, *flags]
    return subprocess.run(command, cwd=folder, env=clean_environment(env), capture_output=True, text=True)


def test_a_job_runs_on_the_hubs_rows_with_the_stored_split(hub, serve, tmp_path):
    model = serve(lambda request: "No.")
    done = run_job(hub, model.url, tmp_path)
    assert done.returncode == 0, done.stderr
    assert any(OLD_WORDING in request.conversation for request in model.received)
    assert {row.id for row in Dataset().rows("test")} <= set(orjson.loads(done.stdout)["test"]["example_ids"])
    assert orjson.loads((tmp_path / "job" / "job.json").read_bytes())["settings"]["dataset"]["source"] == "hub"


def test_an_unreachable_hub_is_named_with_the_way_round_it(hub, serve, tmp_path):
    hub.shutdown()
    hub.server_close()
    model = serve(lambda request: "No.")
    done = run_job(hub, model.url, tmp_path)
    assert done.returncode == 2
    assert HUB_DATASET in done.stderr and "--data-source package" in done.stderr and "Traceback" not in done.stderr
    assert not model.received

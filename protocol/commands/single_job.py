"""One job from the command line: progress and a summary on stderr, one JSON line on stdout."""

import sys
from contextlib import redirect_stdout

import orjson

from protocol.commands.build import build_job
from protocol.commands.config import Config
from protocol.commands.process import start_logging
from protocol.job.summary import describe_estimate, describe_result, estimate


def run_job(config: Config) -> int:
    start_logging(config["log_level"], quiet=config["quiet"])
    with redirect_stdout(sys.stderr):  # Libraries and plug-ins print; stdout is for the result alone.
        job = build_job(config)
        if config["dry_run"]:
            job.check(config["phase"])
            line = estimate(job)
            print(describe_estimate(job))
        else:
            line = {**job.run(config["phase"], progress=not config["quiet"]), "out": str(job.out)}
            if not config["quiet"]:
                print(describe_result(job, line))
    print(orjson.dumps(line).decode())
    return 0

"""Optimize a team's prompts, validate the result and test it."""

import argparse

from protocol.commands.flags import add_flags, overrides_of
from protocol.commands.process import run_command


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m optimizers.protocol.run", description=__doc__)
    add_flags(parser)
    arguments = parser.parse_intermixed_args()

    from protocol.commands.single_job import run_job

    return run_job(overrides_of(arguments), arguments.config_dir)


if __name__ == "__main__":
    run_command(main)

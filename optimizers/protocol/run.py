"""Optimize a team's prompts, validate the result and test it; with --multirun, over a grid of settings."""

import argparse

from protocol.commands.flags import add_flags, overrides_of
from protocol.commands.process import run_command


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m optimizers.protocol.run", description=__doc__)
    add_flags(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of key=a,b,c")
    parser.add_argument("--launcher", metavar="NAME", help="for a grid: joblib, submitit_local or submitit_slurm")
    arguments = parser.parse_intermixed_args()
    overrides = overrides_of(arguments) + ([f"hydra/launcher={arguments.launcher}"] if arguments.launcher else [])

    from protocol.commands.config import load_config
    from protocol.commands.grid import is_for_hydra, run_grid
    from protocol.commands.single_job import run_job

    if arguments.multirun or any(map(is_for_hydra, overrides)):
        return run_grid(overrides, arguments.config_dir)
    config = load_config(overrides, arguments.config_dir)
    return run_grid(overrides, arguments.config_dir) if config["grid"] else run_job(config)


if __name__ == "__main__":
    run_command(main)

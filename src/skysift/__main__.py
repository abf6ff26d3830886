"""`python -m skysift`."""

from skysift.cli.main import run_process

run_process()

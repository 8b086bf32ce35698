import os

import numpy as np
import pytest

from pmle.cli import main

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its exit code, output and errors."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run

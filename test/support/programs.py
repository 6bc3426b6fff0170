"""Other people's servers, run for the length of a with block."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest


def require(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


@contextmanager
def running(program, *arguments, **options):
    process = subprocess.Popen([require(program), *arguments], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()

import json
import subprocess
import sys

import pytest

SCRIPT = """
import logging, structlog
from flowbound import logs
from flowbound.settings import Settings

logs.configure(Settings(log_level="debug", log_format="{format}"))
structlog.contextvars.bind_contextvars(flow="f-1")
logging.getLogger("temporalio").warning("from %s", "a library")
logging.getLogger("httpx2").info("POST http://127.0.0.1/hunter2")
def fail(key):
    raise ValueError("no luck")
try:
    fail("hunter" + "2")
except ValueError:
    structlog.get_logger().exception("failed")
"""


def log_of(log_format):
    command = [sys.executable, "-c", SCRIPT.format(format=log_format)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == ""
    return done.stderr


def test_every_line_carries_the_bound_ids():
    lines = [json.loads(line) for line in log_of("json").splitlines()]
    assert [(line["event"], line["flow"]) for line in lines] == [("from a library", "f-1"), ("failed", "f-1")]


@pytest.mark.parametrize("log_format", ["console", "json"])
def test_neither_locals_nor_addresses_are_logged(log_format):
    log = log_of(log_format)
    assert "no luck" in log
    assert "hunter2" not in log

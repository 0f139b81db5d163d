"""A throw-away PostgreSQL server, run from the installed binaries."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from flowbound.dev.ports import LOOPBACK, free_port


class PostgresServer:
    def __init__(self, port):
        self._root = f"postgresql://flowbound@{LOOPBACK}:{port}"

    @contextmanager
    def database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        yield f"{self._root}/{name}"
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(f"{self._root}/postgres", autocommit=True) as connection:
            connection.execute(statement)


@contextmanager
def running_postgres():
    binaries, port = _binaries(), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="flowbound-postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([binaries / program, "--pgdata=data", *arguments], cwd=folder, user=user, check=True)

        run("initdb", "--username=flowbound", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-h {LOOPBACK} -p {port} -k '' -c fsync=off -c max_connections=300"
        run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
        try:
            yield PostgresServer(port)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _binaries():
    # Debian keeps the server's programs off PATH.
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        pytest.fail("--postgres needs PostgreSQL's `initdb` and `pg_ctl`. Install the server, or put them on PATH.")
    return Path(found).resolve().parent

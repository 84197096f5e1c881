import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from tests.bundle.runs import make_run, shop_log
from tests.serving.sites import Site, trained


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in ("RLRECSYS_STORE", "RLRECSYS_API_KEY", "RLRECSYS_ADMIN_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgres():
    """The folder of a private server's socket."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    programs, user = Path(found[0]).parent, "nobody" if os.geteuid() == 0 else None  # it refuses root
    with TemporaryDirectory(prefix="pg-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        call("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses=''")
        try:
            yield folder
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.sqlite")
    folder, name = request.getfixturevalue("postgres"), f"db{secrets.token_hex(4)}"
    with psycopg.connect(host=folder, user="tester", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql://tester@/{name}?host={folder}"


@pytest.fixture(scope="session")
def _shop(tmp_path_factory):
    run = tmp_path_factory.mktemp("shop")
    users = tmp_path_factory.mktemp("tables") / "users.csv"
    users.write_text("user,age\n" + "".join(f"{user},{20 + user}\n" for user in range(30)))
    return make_run(run, shop_log(), context=["device", "budget"], users=users, repeats=False)


@pytest.fixture(scope="session")
def popular(tmp_path_factory):
    """A run that `train` wrote, and that is retrained in no time."""
    return trained(tmp_path_factory.mktemp("popular"), shop_log(), **{"data.repeats": False})


@pytest.fixture
def run(_shop, tmp_path):
    return shutil.copytree(_shop, tmp_path / "run")


@pytest.fixture
def start(run):
    """Starts a replica, by default of `run`."""
    with ExitStack() as stack:

        def started(folder=run, **options):
            site = stack.enter_context(Site(folder, **options))
            stack.enter_context(site.service.store)
            return site

        yield started


@pytest.fixture
def site(start):
    return start()

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import polars as pl
import psutil
import pytest
import yaml

import rlrecsys
from rlrecsys.bundle.storage import load, save_bundle
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import build_policy
from rlrecsys.serving.http.messages import MAX_BODY_BYTES, RecommendReply
from rlrecsys.workflows.serve import serving
from tests.bundle.runs import lists, make_run, seeded_policy, shop_log
from tests.serving.sites import ADMIN_KEY

SHOP = shop_log()
EXAMPLES = Path(__file__).parents[2] / "serve"
ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}
MARKUP = "<img src=x onerror=document.title=1>"
SERVER = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
from rlrecsys.cli import main
main()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    catalogue = tmp_path_factory.mktemp("tables") / "items.csv"
    pl.DataFrame({"item": range(40), "title": [f"{MARKUP} {item}" for item in range(40)]}).write_csv(
        catalogue
    )
    return make_run(
        tmp_path_factory.mktemp("run"), SHOP, context=["device", "budget"], items=catalogue, repeats=False
    )


@pytest.fixture(scope="module")
def server(run):
    """In a process of its own, as users run it. Stopping it must be quiet and leave nothing behind."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = {name: value for name, value in os.environ.items() if not name.startswith("RLRECSYS_")}
    env["RLRECSYS_ADMIN_KEY"] = ADMIN_KEY
    with psutil.Popen(
        [sys.executable, "-c", SERVER, "serve", run, "--port", "0"], env=env, **pipes
    ) as process:
        try:
            url = process.stdout.readline().strip().rpartition(" ")[2]
            assert url, process.stderr.read()
            children = process.children(recursive=True)
            yield url, children
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120) == ("", "")
    assert process.returncode == 0
    _, survivors = psutil.wait_procs(children, timeout=30)
    assert [child for child in survivors if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server[0], trust_env=False, timeout=60) as client:
        yield client


def ask(client, **body):
    response = client.post("/recommend", json=body)
    assert response.status_code == 200, response.text
    return RecommendReply.model_validate_json(response.content)


def items(reply):
    return [slot.item for slot in reply.items]


def test_served_equals_loaded(client, run):
    on_record, given = load(run).recommend(k=5), load(run).recommend(SHOP, 5)

    def three_ways(user):
        rows = SHOP.filter(user=user).to_dicts()
        return [ask(client, k=5, **body) for body in ({"user": user}, {"user": str(user)}, {"history": rows})]

    with ThreadPoolExecutor(8) as pool:
        for user, replies in enumerate(pool.map(three_ways, range(30))):
            for reply, expected in zip(replies, (on_record, on_record, given), strict=True):
                scores = expected.filter(user=user)["score"].to_list()
                assert items(reply) == lists(expected)[user]
                assert [slot.score for slot in reply.items] == pytest.approx(scores, rel=1e-4, abs=1e-4)
                assert (reply.fallback, reply.items[0].propensity) == (False, 1)


def test_features_near_1e4_give_the_same_slates_in_training_and_in_another_process(client):
    dataset = load_dataset(SHOP, DataOptions(context=["device", "budget"], repeats=False))
    histories = shop_log(users=100)
    expected = lists(Recommender(seeded_policy(dataset), dataset.encoder).recommend(histories, 5))
    served = [items(ask(client, k=5, history=rows.to_dicts())) for rows in histories.partition_by("user")]
    assert served == [expected[user] for user in range(100)]


def test_health_and_replies_name_the_model(client, run):
    assert client.get("/health").json() == {"status": "ok", "model": load(run).model}
    assert ask(client, user=1).model == load(run).model


def test_a_bad_request_spares_the_rest_of_its_batch(client):
    posts = [
        ("/recommend", {"user": 1}, 200),
        ("/recommend", {"history": [{"item": 1, "time": "soon"}]}, 422),
        ("/feedback", {"impression": "unheard of"}, 404),
        ("/feedback", {"user": "another", "item": 2}, 200),
        ("/recommend", {"user": "x" * MAX_BODY_BYTES}, 413),
    ] * 4
    with ThreadPoolExecutor(len(posts)) as pool:
        statuses = pool.map(lambda post: client.post(post[0], json=post[1]).status_code, posts)
    assert list(statuses) == [status for *_, status in posts]
    assert len(ask(client, user=1).items) == 10


def test_swaps_and_hang_ups_under_load_fail_no_request(client, server, run, tmp_path):
    other, address = make_run(tmp_path, SHOP, algo="popular"), ("127.0.0.1", httpx.URL(server[0]).port)
    changes = {10: ("swap", {"run": str(other)}), 40: ("rollback", None)}

    def visit(number):
        with socket.create_connection(address) as impatient:
            impatient.sendall(
                b'POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n{"user":1}'
            )
        if number in changes:
            action, body = changes[number]
            client.post(f"/admin/{action}", json=body, headers=ADMIN).raise_for_status()
        reply = ask(client, user=f"crowd {number}")
        report = {"impression": reply.impression, "item": reply.items[0].item}
        assert client.post("/feedback", json=report).json() == {"duplicate": False}
        return reply.model

    with ThreadPoolExecutor(4) as pool:
        models = {model for first in (0, 30) for model in pool.map(visit, range(first, first + 30))}
    assert models == {load(run).model, load(other).model}
    log = rlrecsys.export(run, wait_minutes=0).log
    assert log.filter(log["user"].str.starts_with("crowd"))["click"].sum() == 60


def test_half_sent_requests_hold_up_nobody(client, server):
    half = b'POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n{"user"'
    with ExitStack() as stack:
        for _ in range(600):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(server[0]).port)))
            stalled.sendall(half)
        assert [client.post("/recommend", json={"user": 1}, timeout=8).status_code for _ in range(5)] == [
            200
        ] * 5


def test_endless_headers_are_cut_off(client, server):
    with socket.create_connection(("127.0.0.1", httpx.URL(server[0]).port), timeout=30) as sender:
        sender.sendall(b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nFiller: ")
        with pytest.raises(ConnectionError):
            sender.sendall(b"x" * 2**27)
    assert len(ask(client, user=1).items) == 10


def test_the_console_and_its_scripts_are_served(client):
    paths = ("/", "/docs", "/static/page.js", "/static/plotly.js", "/static/swagger-ui-bundle.js")
    assert [client.get(path).status_code for path in paths] == [200] * 5
    previewed = client.post("/preview", json={"user": 5}).json()["items"]
    assert [slot["item"] for slot in previewed] == items(ask(client, user=5))


def test_http_listens_on_loopback(server):
    url, children = server
    port = httpx.URL(url).port
    sockets = [socket for child in children if child.is_running() for socket in child.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port} == {"127.0.0.1"}


def test_the_example_client(server, run):
    command = [sys.executable, EXAMPLES / "client.py", "3", "--click", "2", "--url", server[0]]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [int(line.split()[1]) for line in lines] == lists(load(run).recommend(users=3))[3]
    assert rlrecsys.export(run, wait_minutes=0).log.filter(user="3", click=1)["position"].to_list() == [2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
def test_the_example_config_builds_the_application():
    from ray._common.utils import import_attr
    from ray.serve._private.api import call_user_app_builder_with_args_if_necessary as call_builder
    from ray.serve.schema import ServeDeploySchema

    config = ServeDeploySchema.model_validate(yaml.safe_load((EXAMPLES / "config.yaml").read_text()))
    (application,) = config.applications
    built = call_builder(import_attr(application.import_path), application.args)
    assert [deployment.name for deployment in application.deployments] == [built._bound_deployment.name]
    assert config.http_options.host == "127.0.0.1"


def test_a_busy_port_or_a_bad_run_is_refused_before_ray_starts(run, tmp_path, monkeypatch):
    monkeypatch.setattr("rlrecsys.workflows.serve.local_ray", pytest.fail)
    save_bundle(
        tmp_path, build_policy({"algo": "random", "items": 3}), None, algo="random", unservable="inner"
    )
    with socket.create_server(("127.0.0.1", 0)) as busy:
        cases = [
            (run, busy.getsockname()[1], "in use"),
            (tmp_path / "absent", 0, "not a run"),
            (tmp_path, 0, "inner"),
        ]
        for folder, port, message in cases:
            with pytest.raises(InputError, match=message), serving(folder, port):
                pytest.fail("served")
        with pytest.raises(InputError, match="RLRECSYS_API_KEY"), serving(run, 0, host="0.0.0.0"):
            pytest.fail("served")

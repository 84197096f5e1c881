import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from rlrecsys.agents.policies import build_policy
from rlrecsys.bundle.recommender import load
from rlrecsys.bundle.storage import save_bundle
from rlrecsys.core.errors import InputError
from rlrecsys.serving.messages import MAX_BODY_BYTES, MAX_HISTORY, MAX_K, RecommendReply
from rlrecsys.workflows.serve import serving
from tests.bundle.runs import lists, make_run, shop_log

SHOP = shop_log()
EXAMPLES = Path(__file__).parents[2] / "serve"
SERVER = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
from rlrecsys.workflows.serve import serve
serve(sys.argv[1], 0, lambda url: print(url, flush=True))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("run"), SHOP, context=["device", "budget"], repeats=False)


@pytest.fixture(scope="module")
def server(run):
    """In a process of its own, as users run it. Stopping it must be quiet and leave nothing behind."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", SERVER, run], **pipes) as process:
        try:
            url = process.stdout.readline().strip()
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
    expected = load(run).recommend(SHOP, 5)

    def three_ways(user):
        rows = SHOP.filter(user=user).to_dicts()
        return [ask(client, k=5, **body) for body in ({"user": user}, {"user": str(user)}, {"history": rows})]

    with ThreadPoolExecutor(8) as pool:
        for user, replies in enumerate(pool.map(three_ways, range(30))):
            scores = expected.filter(user=user)["score"].to_list()
            for reply in replies:
                assert items(reply) == lists(expected)[user]
                assert [slot.score for slot in reply.items] == pytest.approx(scores, abs=1e-4)
                assert (reply.fallback, reply.items[0].propensity) == (False, 1)


def test_health_and_replies_name_the_model(client, run):
    assert client.get("/health").json() == {"status": "ok", "model": load(run).model}
    assert ask(client, user=1).model == load(run).model


def test_cold_start(client):
    reply = ask(client, user="new", history=[3, "<b>unheard of</b>"], k=4)
    assert (len(reply.items), reply.fallback, reply.unknown_items) == (4, False, ["<b>unheard of</b>"])
    replies = [ask(client, user="new"), ask(client, history=[]), ask(client, user=5, history=["?"])]
    assert [(reply.fallback, items(reply)) for reply in replies] == [(True, items(replies[0]))] * 3


@pytest.mark.parametrize("user", [5, "new"])
def test_filters(client, user):
    ranking = items(ask(client, user=user))
    assert items(ask(client, user=user, k=3, exclude=ranking[:2])) == ranking[2:5]
    assert items(ask(client, user=user, candidates=[*ranking[4:6], "unheard of"])) == ranking[4:6]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"user": 1, "k": 0}, "k"),
        ({"user": 1, "k": MAX_K + 1}, "k"),
        ({"user": 1, "kk": 3}, "kk"),
        ({"user": [1]}, "user"),
        ({"user": True}, "user"),
        ({"history": "abc"}, "history"),
        ({"history": [1] * (MAX_HISTORY + 1)}, "history"),
        ({"history": [{}]}, "history"),
        ({"history": [{"item": 1, "time": "soon"}]}, "history"),
        ({"history": [{"item": 1, "budget": "much"}]}, "history"),
        ({"history": [{"item": 1} | dict.fromkeys(range(99))]}, "history"),
        ({"user": 1, "exclude": [None]}, "exclude"),
        ({"user": 1, "context": {"budget": "much"}}, "context"),
    ],
)
def test_a_bad_request_names_its_field_and_spares_the_others(client, body, field):
    with ThreadPoolExecutor(3) as pool:
        bodies = [{"user": 1}, body, {"history": [{"item": 2}]}]
        responses = list(pool.map(lambda body: client.post("/recommend", json=body), bodies))
    assert [response.status_code for response in responses] == [200, 422, 200]
    assert responses[1].json()["detail"][0]["loc"][:2] == ["body", field]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b'{"user": 1}', 200),  # as curl -d sends it, with no JSON Content-Type
        (b"{}", 422),
        (b"", 422),
        (b"{\xff", 422),
        (b'{"user": "\\ud800"}', 422),
        (b'{"history": [{"item": 1, "reward": NaN}]}', 422),
        (b" " * (MAX_BODY_BYTES + 1), 413),
    ],
    ids=lambda value: str(value)[:30],
)
def test_raw_bodies(client, content, status):
    assert client.post("/recommend", content=content).status_code == status


def test_openapi_describes_the_request(client):
    operation = client.get("/openapi.json").json()["paths"]["/recommend"]["post"]
    assert (
        operation["requestBody"]["content"]["application/json"]["schema"]["properties"]["k"]["maximum"]
        == MAX_K
    )


def test_http_listens_on_loopback(server):
    url, children = server
    port = httpx.URL(url).port
    sockets = [socket for child in children if child.is_running() for socket in child.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port} == {"127.0.0.1"}


def test_the_example_client(server, run):
    command = [sys.executable, EXAMPLES / "client.py", "3", "--url", server[0]]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [int(line.split()[1]) for line in lines] == lists(load(run).recommend(users=3))[3]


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

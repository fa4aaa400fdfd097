import fcntl
import gc
import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.api import Api  # noqa: E402
from support.belay import Belay, find_binary  # noqa: E402
from support.bucket import StateBucket  # noqa: E402
from support.cloud import Cloud, moto  # noqa: E402
from support.front import Front  # noqa: E402
from support.invariants import Invariants, by_logical_id  # noqa: E402
from support.loopback import Request  # noqa: E402
from support.ministack import ministack  # noqa: E402
from support.postgres import postgres  # noqa: E402
from support.proxy import Proxy  # noqa: E402
from support.site import Site  # noqa: E402


def pytest_configure():
    # boto3's models are large, and every full collection would walk them.
    gc.set_threshold(50_000, 20, 100)


def pytest_collection_modifyitems(items):
    """A slow test that started last would keep the run waiting, with every other worker idle."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(scope="session")
def binary():
    return find_binary()


@pytest.fixture(scope="session")
def shared_cloud(tmp_path_factory):
    with moto(tmp_path_factory.mktemp("moto")) as port:
        yield Cloud(port)


@pytest.fixture
def proxy():
    """belay's only AWS endpoint. Without `cloud` behind it, any call fails the test."""
    with Proxy() as proxy:
        yield proxy


@pytest.fixture
def invariants():
    """Checked when the test ends. A test that rightly breaks one tells this which, and why."""
    return Invariants()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Here the fixtures still stand, and a broken invariant fails the test itself."""
    result = yield
    if belay := item.funcargs.get("belay"):
        # Whatever belay still runs must end first, so that the cloud and the store hold still.
        belay.close()
        item.funcargs["proxy"].mend()
        item.funcargs["invariants"].check(belay)
    return result


@pytest.fixture
def cloud(shared_cloud, proxy, invariants):
    invariants.watch(shared_cloud, proxy).reset()
    proxy.front = Front(shared_cloud, invariants)
    return shared_cloud


@pytest.fixture
def front(cloud, proxy):
    return proxy.front


@pytest.fixture(scope="session")
def ministack_port(tmp_path_factory):
    with ministack(tmp_path_factory.mktemp("ministack")) as port:
        yield port


@pytest.fixture
def mini(ministack_port, proxy):
    """An empty ministack behind the proxy. It runs functions, and has a CloudFormation."""
    assert Request("POST", "/_ministack/reset").send(ministack_port).status == 200
    proxy.upstream = ministack_port
    return Cloud(ministack_port, "000000000000")


@pytest.fixture
def with_policies(proxy, invariants, tmp_path_factory):
    """A moto that knows AWS's managed policies, which are too slow to load for every test."""
    with moto(tmp_path_factory.mktemp("moto"), MOTO_IAM_LOAD_MANAGED_POLICIES="true") as port:
        proxy.front = Front(Cloud(port), invariants)
        yield invariants.watch(proxy.front.cloud, proxy)


@pytest.fixture(scope="session")
def database():
    with postgres() as server:
        yield server


@pytest.fixture(scope="session")
def state_port(tmp_path_factory):
    with moto(tmp_path_factory.mktemp("moto")) as port:
        yield port


@pytest.fixture
def bucket(state_port):
    with StateBucket(state_port) as bucket:
        yield bucket


@pytest.fixture
def store():
    """A test that is marked `on_each_store` gets "postgres" and "s3" too."""
    return "sqlite"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("on_each_store"):
        metafunc.parametrize("store", ["sqlite", "postgres", "s3"])


@pytest.fixture
def belay(request, binary, tmp_path, proxy, store, invariants):
    belay = Belay(binary, tmp_path, proxy.url)
    if store == "postgres":
        belay.env |= {
            "BELAY_STATE": request.getfixturevalue("database").fresh(),
            "BELAY_KEY": "ab" * 32,
        }
    if store == "s3":
        state = request.getfixturevalue("bucket").at()
        belay.env |= {"BELAY_STATE": state, "BELAY_KEY": "ab" * 32}
        belay("store", "init")
    yield belay
    belay.close()


@pytest.fixture
def site(tmp_path, invariants):
    site = Site(tmp_path)
    invariants.watch_other("site", site.things, by_logical_id).pass_to("belay")
    return site


@pytest.fixture
def api(belay, cloud):
    api = Api(belay)
    yield api
    assert "panicked" not in api.run.err.read_text()


@pytest.fixture(scope="session")
def out(tmp_path_factory, worker_id):
    """The folder of assemblies. Synthesis is slow, so all workers share one."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "assemblies"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            folder.mkdir()
            env = {"NODE_PATH": os.environ["BELAY_TEST_NODE_MODULES"], "CDK_VALIDATION": "false"}
            app = Path(__file__).parent / "cdk" / "app.js"
            subprocess.run(["node", app], cwd=folder, env={**os.environ, **env}, check=True)
    return folder

import pytest

pytest.register_assert_rewrite("support")

from support.api import Api  # noqa: E402
from support.belay import Belay, find_binary  # noqa: E402
from support.cloud import Cloud, moto  # noqa: E402
from support.postgres import postgres  # noqa: E402
from support.proxy import Proxy  # noqa: E402
from support.site import Site  # noqa: E402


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
def cloud(shared_cloud, proxy):
    shared_cloud.reset()
    proxy.upstream = shared_cloud.port
    return shared_cloud


@pytest.fixture(scope="session")
def database():
    with postgres() as server:
        yield server


@pytest.fixture
def store():
    """A test that is marked `on_each_store` gets "postgres" too."""
    return "sqlite"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("on_each_store"):
        metafunc.parametrize("store", ["sqlite", "postgres"])


@pytest.fixture
def belay(request, binary, tmp_path, proxy, store):
    belay = Belay(binary, tmp_path, proxy.url)
    if store == "postgres":
        belay.env |= {
            "BELAY_STATE": request.getfixturevalue("database").fresh(),
            "BELAY_KEY": "ab" * 32,
        }
    yield belay
    belay.close()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def api(belay, cloud):
    api = Api(belay)
    yield api
    assert "panicked" not in api.run.err.read_text()

"""Order, transactions and the example cluster, with no cloud."""

import itertools
import shutil

import pytest

from support.belay import ROOT, is_running
from support.site import chain, thing
from support.templates import file, ref, resource, then_failing, value
from support.waiting import until


@pytest.fixture
def cluster(tmp_path):
    folder = tmp_path / "cluster"
    shutil.copytree(ROOT / "examples/cluster", folder, ignore=shutil.ignore_patterns("run"))
    return folder / "cluster.yaml"


@pytest.mark.smoke
def test_five_nodes_with_one_failing_leave_no_node(belay, cluster):
    result = belay.deploy(cluster, "-p", "FailingNode=3", code=3)
    result.says("`Node3` failed", "the cluster rejected its token", "deleted: ", "hint:")
    until(lambda: not belay.survivors(), "the nodes to be gone")
    assert not cluster.with_name("run").exists()
    assert belay.orphans() == {}


def test_the_cluster_outlives_belay_and_a_failed_update_until_it_is_destroyed(belay, cluster):
    belay.deploy(cluster)
    members = cluster.with_name("run") / "members"
    nodes = [int(pid) for pid in members.read_text().split()]
    belay.deploy(cluster, "-p", "FailingNode=4", code=3)
    assert [is_running(pid) for pid in nodes] == [True] * 5
    belay.destroy()
    assert not any(map(is_running, nodes))
    assert not members.parent.exists()


@pytest.mark.parametrize("order", list(itertools.permutations("ABC")), ids="".join)
def test_a_chain_runs_in_dependency_order_however_it_is_listed(belay, site, order):
    belay.deploy({name: chain("ABC")[name] for name in order})
    belay.destroy()
    assert site.steps() == ["create-A", "create-B", "create-C", "delete-C", "delete-B", "delete-A"]


def test_a_step_starts_as_soon_as_its_own_dependencies_are_done(belay, site):
    site.hold("create-Slow")
    run = belay.deploying({"Slow": thing(), **chain("ABC")})
    site.await_step("create-Slow")
    site.await_step("create-C")
    site.release()
    run.finish()


@pytest.mark.parametrize("limit", [1, 3])
def test_parallel_bounds_the_steps_that_run_at_once(belay, site, limit):
    def begun():
        return {path.name for path in (site.folder / "begun").glob("create-*")}

    names = [f"Step{at}" for at in range(5)]
    site.hold(*(f"create-{name}" for name in names))
    run, released = belay.deploying({name: thing() for name in names}, "--parallel", limit), set()
    for allowed in range(limit, len(names) + 1):
        until(lambda allowed=allowed: len(begun()) >= allowed, f"{allowed} steps to begin")
        # A step is recorded before it runs, together with every other that may start.
        recorded = [each for each in belay.show()["resources"] if each["status"]]
        assert (len(begun()), len(recorded)) == (allowed, allowed)
        released.add(step := min(begun() - released))
        site.release(step)
    site.release()
    run.finish()
    assert site.things() == dict.fromkeys(names, "1")


@pytest.mark.smoke
def test_nothing_is_deleted_before_the_commit(belay, site):
    belay.deploy(chain("AB"))
    site.steps()
    site.fail("create-D")
    belay.deploy(chain("ACD", 2), code=3)
    steps = site.steps()
    assert "delete-B" not in steps
    assert "delete-A" not in steps
    assert site.things() == {"A": "1", "B": "1"}
    site.mend()
    belay.deploy(chain("ACD", 2))
    assert site.steps() == ["create-A", "create-C", "create-D", "delete-B"]


def test_a_failed_update_restores_files_and_their_modes(belay, tmp_path):
    def stack(version, mode):
        return {
            "Folder": resource("Belay::Local::Directory", Path="etc"),
            "Version": value(version),
            "Config": file({"Fn::Sub": "${Folder}/config"}, ref("Version"), Mode=mode),
            "Moved": file({"Fn::Sub": "${Folder}/${Version}"}),
        }

    def on_disk():
        return {p.name: (p.read_text(), p.stat().st_mode & 0o777) for p in tmp_path.glob("etc/*")}

    belay.deploy(stack("one", "600"))
    belay.deploy(then_failing(stack("two", "640")), code=3)
    assert on_disk() == {"config": ("one", 0o600), "one": ("ours", 0o644)}
    belay.deploy(stack("two", "640"))
    assert on_disk() == {"config": ("two", 0o640), "two": ("ours", 0o644)}


@pytest.mark.smoke
def test_someone_elses_file_is_never_taken_over(belay, tmp_path):
    template = {"File": file("taken")}
    belay.plan(template, "--out", "plan")
    (tmp_path / "taken").write_text("theirs")
    belay("apply", "plan", code=3).says("taken")
    belay.deploy(template, code=1).says("taken")
    belay.destroy()
    assert (tmp_path / "taken").read_text() == "theirs"


def test_a_local_stack_needs_no_credentials_and_makes_no_connection(belay, site, proxy):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        del belay.env[name]
    belay.env |= {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url}
    belay.deploy({**chain("AB"), "File": file("name", ref("AWS::StackName"))})
    assert (site.folder / "name").read_text() == "app"
    for read in ("show", "events", "history"):
        belay(read, "app")
    belay("recover")
    belay.destroy()
    assert site.things() == {}
    assert proxy.connections == []

"""Every example is run by some test, and is fit to be copied."""

import pytest

from support.belay import ROOT
from support.terraform import use_mirror

EXAMPLES = sorted(path.name for path in (ROOT / "examples").iterdir() if path.is_dir())

# Each is run beside the other tests of its subject, which know how to judge it.
RUN_BY = {
    "cluster": "test_local.py::test_five_nodes_with_one_failing_leave_no_node",
    "environment": "test_retained.py::test_a_new_life_adopts_them_and_brings_them_to_the_template",
    "policy": "test_plan_review.py::test_the_example_refuses_public_buckets",
    "shop": "test_app_example.py::test_every_kind_of_failure_leaves_all_three_stacks_as_they_were",
    "stack-set": "test_sets_cli.py::test_the_example_rolls_out",
    "terraform": "test_terraform.py::test_the_example_leaves_no_process_when_a_node_fails_to_join",
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_some_test_runs_the_example(example):
    assert example in RUN_BY, f"write a test that deploys examples/{example}, and name it in RUN_BY"
    module, test = RUN_BY[example].split("::")
    code = (ROOT / "tests" / module).read_text()
    assert f"\ndef {test}(" in code
    assert f'ROOT / "examples/{example}' in code


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_draws_no_warning(belay, example):
    use_mirror(belay)
    folder = ROOT / "examples" / example
    for source in [*folder.glob("*.yaml")] or [folder]:
        assert "warning" not in belay("validate", source).err

"""Tasks agree with the protos, the estimators and the docs. Plugins work."""

import pkgutil
import shutil
from importlib import import_module
from pathlib import Path

import polars as pl
import pytest

import colonnade
import colonnade_core
from colonnade import InputError, KMeans, KMedoids, KNeighborsClassifier, local_federation
from colonnade.jobs.description import built_in, task_named
from colonnade.v1.jobs_pb2 import PRIVACY_EXACT, JobSpec
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import PolicyError

TESTS = Path(__file__).parents[1]
LIFE_CYCLE = {"data", "save_as", "dry_run", "link", "purpose"}


def names(descriptor):
    """A oneof counts as one option."""
    return {
        oneof.name if (oneof := field.containing_oneof) and oneof.name[0] != "_" else field.name
        for field in descriptor.fields
    }


def test_every_field_of_the_protos_is_a_declared_option():
    options = [(task.field, each) for task in built_in().values() for each in task.options]
    common = {option.name for _, option in options if option.in_job_spec}
    assert names(JobSpec.DESCRIPTOR) - LIFE_CYCLE - {"task"} == common
    for field in JobSpec.DESCRIPTOR.oneofs_by_name["task"].fields:
        own = {each.name for owner, each in options if owner == field.name and not each.in_job_spec}
        assert names(field.message_type) == own or field.name == "plugin"


@pytest.mark.parametrize("estimator", [KMeans, KMedoids, KNeighborsClassifier])
def test_an_estimator_has_its_tasks_options_and_defaults(estimator):
    task, parameters = estimator.task, estimator().get_params()
    declared = [option for option in task.options if option.parameter]
    assert parameters.keys() == {option.parameter for option in declared}
    made = task.read(estimator().job_spec([]))
    for option in declared:
        left_open = option.parameter == "n_clusters"  # A job has no default for it.
        assert left_open or made[option.name] == option.default, option.name


def disclosures_in(value, depth=3):
    if isinstance(value, Disclosure):
        yield value
    elif depth and isinstance(value, (dict, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from disclosures_in(item, depth - 1)


def test_the_security_page_lists_every_disclosure():
    disclosures = {
        value
        for package in (colonnade_core, colonnade)
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if not found.name.startswith(("colonnade.fate.", "colonnade.__main__"))
        for value in disclosures_in(vars(import_module(found.name)))
    }

    def row(each):
        cost = "summary bits, by its odds" if each.rare else "summary bits"
        cost = "bits per person" if each.about == "each row" else cost
        cost = f"needs `{each.consent}`" if each.consent else cost if each.counted else "none"
        return f"| {each.what} | {', '.join(each.to)} | {cost} |"

    page = (TESTS.parent / "docs/security.md").read_text()
    table = page.partition("| What | Who learns it | Budget |\n|---|---|---|\n")[2]
    expected = sorted(set(map(row, disclosures)))
    assert sorted(table.partition("\n\n")[0].splitlines()) == expected, "\n".join(expected)


@pytest.fixture
def plugged_in(tmp_path, monkeypatch):
    """Install `support/column_means.py` as another package would be."""
    shutil.copy(TESTS / "support/column_means.py", tmp_path)
    (info := tmp_path / "column_means-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: column-means\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[colonnade.tasks]\nmeans = column_means:TASK\n")
    monkeypatch.syspath_prepend(tmp_path)
    return task_named("means")


def test_a_task_from_another_package_needs_exact(plugged_in, homes):
    plugin = plugged_in.job_spec({"value": 100}).plugin
    assert homes.run(plugin=plugin).summary.privacy == PRIVACY_EXACT
    homes.allow("telco", exact=False)
    with pytest.raises(PolicyError, match=r"update data --allow bank --consent exact$"):
        homes.run(plugin=plugin)


def test_a_task_from_another_package_runs_on_real_nodes(plugged_in):
    bank = pl.DataFrame({"id": list("abcd"), "x": [0, 1, 1, 7]})
    telco = pl.DataFrame({"id": list("bcde"), "y": [2, 4, 10, 99]})
    with local_federation(bank=bank, telco=telco) as federation:
        spec = plugged_in.job_spec({"value": 1000, "scaling": "minmax"})
        spec.data.extend(federation.join("bank", "telco").refs)
        summary = federation.run(spec).summary
        spec.plugin.name = "absent"
        with pytest.raises(InputError, match="no task named 'absent'"):
            federation.run(spec)
    mean = plugged_in.message_type.FromString(summary.plugin).value / 1000
    assert mean == pytest.approx((1 / 3 + 1.25 / 3) / 2, abs=0.002)
    learned = {each.role: list(each.learned) for each in summary.disclosed}
    assert "the mean of all columns" in set(learned["business"]) - set(learned["participant"])
    with pytest.raises(InputError, match="--levels must be from 1 to 1,000"):
        plugged_in.job_spec({"value": 1001})

"""Every planted fault is caught and replays, and its twin passes."""

from functools import partial

import pytest

from gdldsl.verify import check_model, save_counterexample
from gdldsl.verify.replay import replay
from tests.verify.catalogue import FAULTS
from tests.verify.support import spec


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.row}: {fault.name}")
def test_a_fault_is_caught_and_its_twin_passes(fault, tmp_path):
    wrong, right = partial(fault.build, True), partial(fault.build, False)
    twin = check_model(spec(fault.body), right, thorough=True)
    assert twin.passed and not twin.warnings and not twin.inconclusive, twin.render()
    report = check_model(spec(fault.body), wrong, thorough=True)
    titles = [finding.title() for finding in report.failures or report.warnings]
    assert any(title.startswith(fault.title) for title in titles), report.render()
    if fault.title.startswith(("symmetry:", "history", "batch", "finite output")):
        save_counterexample(report, tmp_path)
        assert not replay(wrong, tmp_path / "case.safetensors")
        assert replay(right, tmp_path / "case.safetensors")

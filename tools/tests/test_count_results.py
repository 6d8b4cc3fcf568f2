"""The closing line of .ci/run never hides a failure."""

import pytest
from count_results import count, summary

PASS = "<testcase/>"
FAIL = "<testcase><failure/></testcase>"
ERROR = "<testcase><error/></testcase>"
SKIP = "<testcase><skipped/></testcase>"


def events(directory, targets):
    for index, (status, report) in enumerate(targets):
        target = {"label": f"//:test{index}"}
        yield {"id": {"targetConfigured": target}, "configured": {"testSize": "MEDIUM"}}
        if status:
            path = directory / f"report {index}.xml"
            path.write_text(f"<testsuites><testsuite>{report}</testsuite></testsuites>")
            outputs = [{"name": "test.xml", "uri": path.as_uri()}]
            yield {
                "id": {"testResult": target},
                "testResult": {"status": status, "testActionOutput": outputs},
            }


@pytest.mark.parametrize(
    ("targets", "status", "line"),
    [
        ([("PASSED", PASS * 2), ("PASSED", PASS + SKIP)], 0, "3 passed, 0 failed, 1 skipped"),
        ([("FAILED", PASS + FAIL + ERROR)], 3, "1 passed, 2 failed"),
        ([("FAILED", PASS), ("TIMEOUT", "<cut off")], 3, "1 passed, 2 failed"),
        ([("PASSED", PASS), (None, ""), (None, "")], 1, "1 passed, 2 failed"),
        ([], 2, "0 passed, 1 failed"),
    ],
)
def test_summary(tmp_path, targets, status, line):
    assert summary(count(events(tmp_path, targets), status)) == line

"""count_results.py EVENTS STATUS: prints `N passed, N failed` for one `bazel test`.

EVENTS is the run's --build_event_json_file and STATUS its exit status. Test cases are counted, not targets.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def cases(report: Path) -> Counter[str]:
    """The outcomes in one JUnit report; none if the test was killed before it had written one."""
    try:
        found = ElementTree.parse(report).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return Counter()
    contents = [{child.tag for child in case} for case in found]
    return Counter(
        "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        for tags in contents
    )


def count(events: Iterable[dict[str, Any]], status: int) -> Counter[str]:
    total: Counter[str] = Counter()
    not_run = set()
    for event in events:
        if "testSize" in event.get("configured", {}):
            not_run.add(event["id"]["targetConfigured"]["label"])
        if result := event.get("testResult"):
            not_run.discard(event["id"]["testResult"]["label"])
            outcomes: Counter[str] = Counter()
            for output in result.get("testActionOutput", []):
                if output["name"] == "test.xml":
                    outcomes = cases(Path(unquote(urlparse(output["uri"]).path)))
            if result.get("status") != "PASSED":
                outcomes["failed"] = max(outcomes["failed"], 1)
            total += outcomes
    # A test that did not build is a failure, and so is a run that broke before it found any test.
    total["failed"] = max(total["failed"] + len(not_run), int(status != 0))
    return total


def summary(total: Counter[str]) -> str:
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    return f"{total['passed']} passed, {total['failed']} failed{skipped}"


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text().split("\n")[:-1]  # A killed run leaves half a line.
    print(summary(count(map(json.loads, lines), int(sys.argv[2]))))

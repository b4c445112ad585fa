"""Apache Beam's trigger transcripts, through `stream test`.

Panes here have no timestamp, `final` or `nonspeculative_index`, so those are not compared, and
neither are the steps that look into Beam's stored state.
"""

import json
import re
from datetime import UTC, datetime

import pytest
import yaml

RIGHT = [
    "fixed_default",
    "fixed_default_late_data",
    "fixed_drop_late_data_after_allowed_lateness",
    "timestamp_combiner_earliest",
    "timestamp_combiner_latest",
    "early_late_sessions",
    "discarding_early_fixed",
    "garbage_collection",
    "known_late_data_watermark",
    "known_late_data_no_watermark_hold_possible",
]
WRONG = [
    "bad_output",
    "bad_expected_values",
    "bad_expected_window",
    "missing_output",
    "missing_output_at_end",
]
IGNORED = {"timestamp", "final", "nonspeculative_index"}
# Their count and the sums of their first n powers determine up to n numbers.
POWERS = range(1, 9)
METRICS = {"n": "count(*)"} | {f"p{k}": f"sum({' * '.join('v' * k)})" for k in POWERS}


class Rejected(Exception):
    pass


@pytest.fixture
def cases(data):
    return list(yaml.safe_load_all((data / "beam" / "trigger_transcripts.yaml").read_text()))


def named(cases, name):
    [case] = [case for case in cases if case["name"] == name]
    return case


def window_of(case):
    if "window_fn" not in case:
        return "global"
    function, size = re.fullmatch(r"(\w+)\((\d+)\)", case["window_fn"]).groups()
    return {{"FixedWindows": "fixed", "Sessions": "session"}[function]: f"{size}s"}


def trigger_of(case):
    text = case.get("trigger_fn", "Default")
    if text == "Default":
        return {}
    if alone := re.fullmatch(r"AfterCount\((\d+)\)", text):
        return {"trigger": {"early": {"count": int(alone[1])}}}
    parts = re.fullmatch(r"AfterWatermark\((.*)\)", text)[1].split(", ")
    counts = (re.fullmatch(r"(early|late)=AfterCount\((\d+)\)", part).groups() for part in parts)
    return {"trigger": {timing: {"count": int(count)} for timing, count in counts}}


def definition_of(case):
    stream = {"from": "elements", "window": window_of(case), "metrics": METRICS} | trigger_of(case)
    stream["mode"] = case.get("accumulation_mode", "accumulating")
    if "allowed_lateness" in case:
        stream["allowed_lateness"] = f"{case['allowed_lateness']}s"
    elements = {"columns": {"at": "timestamp", "v": "int"}, "time": "at"}
    return json.dumps({"tables": {"elements": elements}, "streams": {"case": stream}})


def instant(second):
    return datetime.fromtimestamp(second, UTC).strftime("%FT%TZ")


def fingerprint(values):
    assert len(values) <= len(POWERS)
    return [len(values), *(sum(value**k for value in values) for k in POWERS)]


def matches(expected, pane):
    wanted = {name: value for name, value in expected.items() if name not in IGNORED}
    # Beam's windows include their last second.
    first, last = wanted["window"]
    wanted["window"] = [instant(first), instant(last + 1)]
    if "values" in wanted:
        wanted["values"] = fingerprint(wanted["values"])
    found = {
        "window": [pane["window_start"], pane["window_end"]],
        "values": [pane[metric] or 0 for metric in METRICS],
        "index": pane["index"],
        "early": pane["timing"] == "early",
        "late": pane["timing"] == "late",
    }
    return not pane["retraction"] and all(found[name] == wanted[name] for name in wanted)


def follow(project, case):
    """What a step emits is what the script up to it prints beyond the script before it."""
    project.define(definition_of(case))
    script, printed, unclaimed = [], [], []

    def act(lines):
        if unclaimed:
            raise Rejected(f"Unexpected output: {unclaimed}")
        script.extend(json.dumps(line) + "\n" for line in lines)
        file = project.write("script.jsonl", "".join(script))
        output = project.run("stream", "test", "case", file, "--no-close")
        unclaimed.extend(map(json.loads, output.splitlines()))
        for pane in printed:
            unclaimed.remove(pane)
        printed.extend(unclaimed)

    for step in case["transcript"]:
        [(action, argument)] = step.items()
        if action == "input":
            act({"event": {"at": instant(value), "v": value}} for value in argument)
        elif action == "watermark":
            act([{"watermark": instant(argument)}])
        elif action == "expect":
            for expected in argument:
                if not (found := [pane for pane in unclaimed if matches(expected, pane)]):
                    raise Rejected(f"Unmatched output: {expected} is not in {unclaimed}")
                unclaimed.remove(found[0])
        else:
            assert action == "state"
    if unclaimed:
        raise Rejected(f"Unexpected output: {unclaimed}")


def test_only_the_cases_with_beams_own_window_function_are_left_out(cases):
    left_out = [case["window_fn"] for case in cases if case["name"] not in RIGHT + WRONG]
    assert left_out == ["CustomTimestampingFixedWindowsWindowFn(10)"] * 3


@pytest.mark.parametrize("name", RIGHT)
def test_each_step_emits_the_panes_that_beam_expects(project, cases, name):
    follow(project, named(cases, name))


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_transcript_is_rejected_for_beams_reason(project, cases, name):
    case = named(cases, name)
    with pytest.raises(Rejected, match=f"^{case['error']}"):
        follow(project, case)

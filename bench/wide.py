"""Time every feature beside its fastest peer, check the results, and print a Markdown table.

A ratio is the peer's seconds over Shukei's, so under 1 is a gap. With --keep, each case's project
stays in FOLDER/CASE, where `rerun [PROFILER...]` puts its state back and runs the timed command.
"""

import argparse
import shutil
from dataclasses import astuple
from fnmatch import fnmatch
from pathlib import Path

import wide_bursts
import wide_http
import wide_loads
import wide_reports
from wide_stage import Result, Stage

CASES = wide_reports.CASES | wide_loads.CASES | wide_http.CASES | wide_bursts.CASES
HEADER = ["Case", "Shukei s", "CPU s", "Peak MiB", "Peer", "Peer s", "Peer CPU s", "Ratio", "Notes"]


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def row(name: str, result: Result) -> list[str]:
    ours, peers = result.ours, sorted(result.peers, key=lambda each: each.seconds)
    notes = [result.note, *(f"{each.peer} {each.seconds:.3g} s" for each in peers[1:])]
    fastest = [""] * 4
    if peers:
        peer, seconds, cpu_seconds = astuple(peers[0])
        fastest = [peer, f"{seconds:.3g}", f"{cpu_seconds:.3g}", f"{seconds / ours.seconds:.2f}×"]
    figures = [f"{ours.seconds:.3g}", f"{ours.cpu_seconds:.3g}", f"{ours.peak_mib:.0f}"]
    return [name, *figures, *fastest, "; ".join(filter(None, notes))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}")
    parser.add_argument("binary", type=Path, help="a release build of shukei")
    parser.add_argument("folder", type=Path, help="for the inputs and projects, on a real disk")
    parser.add_argument("--scale", type=float, default=1, help="1: 20M rows, 50,000 reports")
    parser.add_argument("--only", default="*", help="names or patterns, as in 'burst,load-*'")
    parser.add_argument("--sample", type=int, default=40, help="reports checked in each case")
    parser.add_argument("--commits", type=int, default=2000, help="of events; 0.7 s each")
    parser.add_argument("--alone", action="store_true", help="leave out peers that take long")
    parser.add_argument("--keep", action="store_true", help="keep each case, to run it again")
    args = parser.parse_args()
    patterns = args.only.split(",")
    if unknown := [each for each in patterns if not any(fnmatch(name, each) for name in CASES)]:
        parser.error(f"no case is named {', '.join(unknown)}")

    binary, folder = args.binary.resolve(), args.folder.resolve()
    stage = Stage(binary, folder, args.scale, args.sample, args.commits, args.alone)
    print_row(HEADER)
    print_row(["---"] * len(HEADER))
    for name, case in CASES.items():
        if any(fnmatch(name, each) for each in patterns):
            stage.case = name
            print_row(row(name, case(stage)))
            if not args.keep:
                shutil.rmtree(folder / name)
    shutil.rmtree(stage.scratch())


if __name__ == "__main__":
    main()

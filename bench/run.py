"""Run the benchmarks, one after another. Each is also a script of its own, with more options.

Those that need servers run only if named. They need the settings that `.ci/servers env` prints.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ON_THE_WORKLOAD = ["burst", "latency", "console", "dataframe", "large", "xlsx", "mail"]
BY_DEFAULT = [*ON_THE_WORKLOAD, "wide"]
WITH_SERVERS = ["services", "campaign", "sync", "streams"]


def run(script: str, *words: object) -> int:
    print(f"\n## {script}", flush=True)
    command = [sys.executable, Path(__file__).with_name(f"{script}.py"), *words]
    return subprocess.run(list(map(str, command))).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of shukei")
    parser.add_argument("folder", type=Path, help="for the inputs and projects, on a real disk")
    everything = [*BY_DEFAULT, *WITH_SERVERS, "soak"]
    parser.add_argument("--only", nargs="+", choices=everything, default=BY_DEFAULT)
    args = parser.parse_args()

    folder, workload = args.folder, args.folder / "workload"
    folder.mkdir(parents=True, exist_ok=True)
    # The schedules are written last.
    if not (workload / "schedules.jsonl").exists() and run("workload", workload):
        sys.exit(f"delete {workload} and try again")
    own_words: dict[str, list[object]] = {
        "wide": [folder / "wide"],
        "sync": ["--folder", folder],
        "streams": ["--folder", folder, "--files", 2],
        "soak": [folder / "soak"],
    }
    failed = [
        name for name in args.only if run(name, args.binary, *own_words.get(name, [workload]))
    ]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

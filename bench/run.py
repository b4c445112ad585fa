"""Run the benchmarks, one after another. Each is also a script of its own, with more options.

Those that need servers run only if named. They need the settings that `.ci/servers env` prints.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from wide_stage import Stage

BY_DEFAULT = ["burst", "latency", "console", "dataframe", "large", "xlsx", "mail", "wide"]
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

    binary, folder = args.binary.resolve(), args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # The others use the workload that `wide` keeps there.
    stage = Stage(binary, folder, scale=1, sample=0, commits=0, is_alone=False)
    own_words: dict[str, list[object]] = {
        "wide": [folder],
        "sync": ["--folder", folder],
        "streams": ["--folder", folder, "--files", 2],
        "soak": [folder / "soak"],
    }
    failed = [
        name for name in args.only if run(name, binary, *own_words.get(name) or [stage.workload()])
    ]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

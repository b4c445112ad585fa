"""Runs the statements in a JSON file, since some installations lack the SQL client's jar."""

import json
import sys
from pathlib import Path

from pyflink.table import EnvironmentSettings, TableEnvironment

environment = TableEnvironment.create(EnvironmentSettings.in_batch_mode())
for statement in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")):
    environment.execute_sql(statement).wait()

"""One sync by dlt, into a Delta table with a merge on the key. sync.py runs it."""

import os
import sys
from pathlib import Path


def main() -> None:
    backend, address, folder = sys.argv[1:]
    # dlt reads its settings as it is imported.
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["DLT_DATA_DIR"] = folder
    import dlt  # type: ignore[import-not-found]
    from dlt.sources.sql_database import sql_table  # type: ignore[import-not-found]

    # Streaming keeps connectorx from holding the whole table as it reads.
    options = {"return_type": "arrow_stream"} if backend == "connectorx-stream" else {}
    orders = sql_table(
        credentials=address.replace("postgres://", "postgresql+psycopg2://"),
        table="orders",
        backend=backend.removesuffix("-stream"),
        backend_kwargs=options | ({"conn": address} if backend != "pyarrow" else {"tz": "UTC"}),
        chunk_size=100_000,
        reflection_level="full_with_precision",
        # The merge removes repeats, so dlt need not look for them too.
        incremental=dlt.sources.incremental("updated_at", primary_key=()),
    )
    dlt.pipeline(
        "sync",
        pipelines_dir=str(Path(folder, "state")),
        destination=dlt.destinations.filesystem(Path(folder).as_uri()),
        dataset_name="tables",
    ).run(
        orders,
        table_format="delta",
        primary_key="id",
        write_disposition={"disposition": "merge", "strategy": "upsert"},
    )


if __name__ == "__main__":
    main()

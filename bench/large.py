"""Time one report of five million rows in each format, and its memory, beside DuckDB's CSV."""

import duckdb

import peer
import product
from product import Figures, seconds

DAYS = ("2026-09-01", "2026-09-08")
FORMATS = ["csv", "csv.gz", "jsonl", "xml", "xlsx", "parquet", "arrow"]
FIELDS = "day,ad_id,ad_name,device,impressions,cost,ctr"
QUERY = f"""
    SELECT day, ad_id, ad_name, device, sum(impressions), sum(cost), {peer.METRICS["ctr"]}
    FROM ad_stats LEFT JOIN ads USING (account_id, ad_id)
    WHERE day BETWEEN '{DAYS[0]}' AND '{DAYS[1]}' GROUP BY ALL ORDER BY 1, 2, 3, 4"""


def main() -> None:
    with product.scratch_project(product.parser(__doc__).parse_args()) as project:
        project.load()
        figures = Figures()
        for extension in FORMATS:
            file = project.folder / f"large.{extension}"
            days = ["--from", DAYS[0], "--to", DAYS[1]]
            run = project.run("report", "ads", "--fields", FIELDS, *days, "-o", file)
            figures |= {f"{extension}_s": run.seconds, f"{extension}_peak_mib": run.peak_mib}
            if extension == "csv":
                with file.open("rb") as lines:
                    figures["rows"] = sum(1 for _ in lines) - 1
            file.unlink()
        peer.load(project.workload, project.folder / "peer.duckdb").close()
        with duckdb.connect(project.folder / "peer.duckdb") as db:
            copy = f"COPY ({QUERY}) TO '{project.folder / 'peer.csv'}'"
            figures["duckdb_csv_s"] = seconds(lambda: db.execute(copy))
        product.report(figures)


if __name__ == "__main__":
    main()

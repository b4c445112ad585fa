//! Commits stay right without the lock that writers on one host share.

use std::path::Path;
use std::sync::Arc;

use shukei_formats::read::Input;
use shukei_lake::{Lake, Load, LoadOptions, LoadOutcome, Selection};
use shukei_model::{Project, Table, Zone};
use shukei_storage::Storage;
use tokio::runtime::Runtime;

struct Site {
    folder: tempfile::TempDir,
    runtime: Runtime,
    table: Arc<Table>,
}

impl Site {
    fn new(mode: &str) -> Self {
        let definition =
            format!("tables: {{t: {{columns: {{day: date, n: int}}, time: day, load: {mode}}}}}");
        let table = Project::parse(&definition, &|_| None).unwrap().tables["t"].clone();
        Self { folder: tempfile::tempdir().unwrap(), runtime: Runtime::new().unwrap(), table }
    }

    /// Each has scratch space, and so a lock, of its own.
    fn host(&self, name: usize) -> Lake {
        let scratch = self.folder.path().join(format!("host{name}"));
        Lake::new(
            Storage::local(self.folder.path()).unwrap(),
            &scratch,
            self.runtime.handle().clone(),
        )
        .unwrap()
    }

    fn load(&self, lake: &Lake, day: usize, n: usize) -> LoadOutcome {
        let path = lake.scratch().join(format!("{day}-{n}.csv"));
        std::fs::write(&path, format!("day,n\n2026-09-{day:02},{n}\n")).unwrap();
        let (inputs, options) = (&[Input::open(&path).unwrap()], &LoadOptions::default());
        lake.load(&Load {
            table: &self.table,
            zone: &Zone::UTC,
            inputs,
            options,
            progress: &Default::default(),
        })
        .unwrap()
    }

    fn race(&self, load: impl Fn(&Lake, usize) + Sync) -> u64 {
        let start = std::sync::Barrier::new(4);
        std::thread::scope(|scope| {
            for host in 0..4 {
                let (lake, start, load) = (self.host(host), &start, &load);
                scope.spawn(move || {
                    start.wait();
                    load(&lake, host);
                });
            }
        });
        self.host(0).snapshot(&self.table).unwrap().rows()
    }
}

#[test]
fn racing_appends_of_one_file_count_once_and_lose_no_other() {
    let site = Site::new("append");
    assert_eq!(
        site.race(|lake, host| [(1, 0), (2, host)]
            .into_iter()
            .for_each(|(day, n)| _ = site.load(lake, day, n))),
        5
    );
}

#[test]
fn racing_replacements_of_one_day_leave_one() {
    let site = Site::new("replace_days");
    assert_eq!(site.race(|lake, host| _ = site.load(lake, 1, host)), 1);
}

#[test]
fn a_commit_that_happened_but_reported_an_error_is_not_made_again() {
    let site = Site::new("append");
    let lake = site.host(0);
    (1..10).for_each(|day| _ = site.load(&lake, day, 0));
    // The tenth commit is followed by a checkpoint, which a folder in its way makes fail.
    let log = site.folder.path().join(Path::new("tables/t/_delta_log"));
    std::fs::create_dir_all(log.join(format!("{:020}.checkpoint.parquet/x", 9))).unwrap();

    assert_eq!(site.load(&lake, 10, 0).version, Some(9));
    assert_eq!(site.load(&lake, 10, 0).version, None);
    assert!(!log.join("_last_checkpoint").exists(), "the checkpoint did not fail");
    assert_eq!(site.host(1).snapshot(&site.table).unwrap().rows(), 10);
}

#[test]
fn a_report_can_go_on_reading_a_version_that_was_replaced_and_vacuumed() {
    let site = Site::new("replace");
    let lake = site.host(0);
    site.load(&lake, 1, 1);
    let pinned = lake.snapshot(&site.table).unwrap();
    site.load(&lake, 1, 2);
    lake.tidy(&site.table).unwrap();

    let mut seen = Vec::new();
    let collect = |_: &_, rows: arrow::array::RecordBatch| {
        shukei_formats::write::cell_texts(rows.columns())
            .map(|texts| seen.extend(texts))
            .map_err(shukei_lake::LakeError::from)
    };
    pinned.scan(&Selection::ALL, &pinned.schema, collect).unwrap();
    assert_eq!(seen, [["2026-09-01", "1"]]);
}

//! What the store promises its callers, on each database.

use futures::future::{join_all, try_join_all};
use shukei_db::{Db, Topic, sql};

struct Place {
    folder: tempfile::TempDir,
    address: Option<String>,
}

impl Place {
    fn new(variable: Option<&str>) -> Self {
        let own = |address: String| {
            let mark = if address.contains('?') { '&' } else { '?' };
            format!("{address}{mark}schema=test_{:x}", rand::random::<u64>())
        };
        Self {
            folder: tempfile::tempdir().unwrap(),
            address: variable.map(|name| own(std::env::var(name).expect(name))),
        }
    }

    async fn open(&self) -> shukei_db::Result<Db> {
        Db::open(self.folder.path(), self.address.as_deref()).await
    }
}

fn mark(name: impl Into<String>, value: i64) -> shukei_db::Sql {
    sql("INSERT INTO marks (name, value) VALUES (?, ?)").bind(name.into()).bind(value)
}

async fn concurrent_writes_share_commits_and_all_last(place: Place) {
    let db = place.open().await.unwrap();
    let before = db.transactions();
    try_join_all((0..200).map(|n| db.execute(mark(n.to_string(), n)))).await.unwrap();
    assert!(db.transactions() - before < 20);
    let sum = sql("SELECT CAST(sum(value) AS BIGINT) FROM marks");
    assert_eq!(place.open().await.unwrap().number(sum).await.unwrap(), 19_900);
}

async fn a_failed_write_leaves_nothing(place: Place) {
    let db = place.open().await.unwrap();
    let rows = (0..1000i64).map(|n| vec![(n % 999).to_string().into(), n.into()]);
    assert!(db.execute(sql("INSERT INTO marks (name, value) ?*").bind_rows(rows)).await.is_err());
    assert_eq!(db.number(sql("SELECT count(*) FROM marks")).await.unwrap(), 0);
}

async fn an_odd_value_never_fails_the_writes_beside_it(place: Place) {
    let db = place.open().await.unwrap();
    let too_long_for_an_index = (0..2000).map(|_| format!("{:x}", rand::random::<u64>())).collect();
    let names = ["first".to_owned(), too_long_for_an_index, "nul \0".to_owned(), "last".to_owned()];
    let written = join_all(names.map(|name| db.execute(mark(name, 1)))).await;
    assert!([0, 2, 3].iter().all(|&position| written[position].is_ok()), "{written:?}");
    let stored = db.number(sql("SELECT count(*) FROM marks")).await.unwrap();
    assert_eq!(stored as usize, written.iter().flatten().count());
}

async fn many_may_start_at_once_and_then_write_in_turn(place: Place) {
    let handles = try_join_all((0..12).map(|_| place.open())).await.unwrap();
    handles[0].execute(mark("count", 0)).await.unwrap();
    let increment = |db: &Db| {
        let db = db.clone();
        async move {
            let adding = db.write(|tx| async move {
                let count = tx.number(sql("SELECT value FROM marks")).await?;
                tx.execute(sql("UPDATE marks SET value = ?").bind(count + 1)).await
            });
            adding.await
        }
    };
    try_join_all(handles.iter().cycle().take(60).map(increment)).await.unwrap();
    assert_eq!(handles[0].number(sql("SELECT value FROM marks")).await.unwrap(), 60);
}

async fn the_next_release_is_tolerated_and_the_one_after_is_not(place: Place) {
    let db = place.open().await.unwrap();
    let release =
        || db.execute(sql("INSERT INTO migrations SELECT max(version) + 1 FROM migrations"));
    release().await.unwrap();
    place.open().await.unwrap();
    release().await.unwrap();
    assert!(place.open().await.err().unwrap().to_string().contains("over one release newer"));
}

async fn another_handle_is_woken_and_seen_to_leave(place: Place) {
    let (one, other) = (place.open().await.unwrap(), place.open().await.unwrap());
    let mut listener = one.listen(Topic::Work).unwrap();
    for _ in 0..3 {
        other.announce(Topic::Work);
        assert!(listener.next().await);
    }
    let (watcher, leaver) = (one.join().unwrap(), other.join().unwrap());
    assert!(!watcher.is_gone(leaver.name()));
    // As a process that is killed leaves it.
    std::fs::write(place.folder.path().join("workers/killed"), "").unwrap();
    assert!(watcher.is_gone("killed"));
    assert_eq!(watcher.is_gone("on another host"), place.address.is_none());
}

macro_rules! on_each_database {
    ($($check:ident),*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $check() {
                super::$check(super::Place::new(None)).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs SHUKEI_TEST_POSTGRES"]
            async fn $check() {
                super::$check(super::Place::new(Some("SHUKEI_TEST_POSTGRES"))).await;
            }
        )*}
    };
}

on_each_database!(
    concurrent_writes_share_commits_and_all_last,
    a_failed_write_leaves_nothing,
    an_odd_value_never_fails_the_writes_beside_it,
    many_may_start_at_once_and_then_write_in_turn,
    the_next_release_is_tolerated_and_the_one_after_is_not,
    another_handle_is_woken_and_seen_to_leave
);

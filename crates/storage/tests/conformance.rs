//! One contract, on disk and on each object store.

use std::io::Write;

use object_store::{ObjectStoreExt, PutMode};
use shukei_storage::Storage;

const CACHE_BYTES: u64 = 400;

fn only_a_committed_object_remains_and_erasing_spares_its_neighbours(storage: &Storage) {
    storage.create("a/dropped").unwrap().write_all(b"half").unwrap();
    let mut object = storage.create("a/kept 集計").unwrap();
    object.write_all(b"one two six ten").unwrap();
    object.erase(0..1).unwrap();
    object.commit().unwrap();
    std::thread::scope(|threads| {
        for range in [4..7, 12..13, 14..15] {
            threads.spawn(|| storage.erase("a/kept 集計", range).unwrap());
        }
    });
    let names: Vec<_> = storage.list("a").unwrap().into_iter().map(|found| found.name).collect();
    assert_eq!(names, ["a/kept 集計"]);
    assert_eq!(storage.get("a/kept 集計").unwrap(), &b"\0ne \0\0\0 six \0e\0"[..]);

    for _ in 0..2 {
        storage.delete("a/kept 集計").unwrap();
        storage.erase("a/kept 集計", 0..1).unwrap();
    }
    assert!(!storage.exists("a/kept 集計").unwrap());
    assert!(storage.get("a/kept 集計").unwrap_err().to_string().contains("a/kept 集計"));
}

fn a_large_object_comes_back_whole_and_in_any_range(storage: &Storage) {
    let content: Vec<u8> = (0..9_000_000u32).flat_map(u32::to_le_bytes).collect();
    storage.put("large", &content).unwrap();
    let object = storage.open("large").unwrap();
    let chunks = object.clone().chunks(3..content.len() as u64).map(Result::unwrap);
    assert!(chunks.collect::<Vec<_>>().concat() == content[3..]);
    assert_eq!(object.prefetched(100..200).unwrap().read(150..160).unwrap(), content[150..160]);
    storage.delete("large").unwrap();
}

fn copies_are_right_and_stay_within_their_room(storage: &Storage, scratch: &std::path::Path) {
    (0..10).for_each(|number| storage.put(&format!("b/{number}"), &[number; 100]).unwrap());
    for number in (0..10).chain(0..10) {
        let object = storage.open_immutable(&format!("b/{number}"), 100).unwrap();
        assert_eq!(object.read(98..100).unwrap(), &[number; 2][..]);
    }
    let copies = std::fs::read_dir(scratch.join("cache")).into_iter().flatten();
    assert!(copies.map(|copy| copy.unwrap().metadata().unwrap().len()).sum::<u64>() <= CACHE_BYTES);
}

async fn one_of_many_creations_wins(storage: &Storage) {
    let path = object_store::path::Path::from_url_path(storage.url("log/0.json").path()).unwrap();
    let store = storage.object_store();
    let create = async |writer: u8| match store
        .put_opts(&path, vec![writer].into(), PutMode::Create.into())
        .await
    {
        Err(object_store::Error::AlreadyExists { .. }) => None,
        created => Some(created.map(|_| writer).unwrap()),
    };
    let winners: Vec<u8> =
        futures::future::join_all((0..8).map(create)).await.into_iter().flatten().collect();
    assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), winners);
    assert_eq!(storage.list("log").unwrap().len(), 1);
}

async fn conforms(variable: Option<&str>) {
    let folder = tempfile::tempdir().unwrap();
    let storage = match variable.map(|name| std::env::var(name).expect(name)) {
        Some(address) => {
            let address = address.replacen('?', &format!("/{:x}?", rand::random::<u64>()), 1);
            Storage::remote(&address, folder.path(), CACHE_BYTES).unwrap()
        }
        None => Storage::local(folder.path()).unwrap(),
    };
    only_a_committed_object_remains_and_erasing_spares_its_neighbours(&storage);
    a_large_object_comes_back_whole_and_in_any_range(&storage);
    copies_are_right_and_stay_within_their_room(&storage, folder.path());
    one_of_many_creations_wins(&storage).await;
}

#[tokio::test]
async fn on_disk() {
    conforms(None).await;
}

#[tokio::test]
#[ignore = "needs SHUKEI_TEST_S3"]
async fn on_s3() {
    conforms(Some("SHUKEI_TEST_S3")).await;
}

#[tokio::test]
#[ignore = "needs SHUKEI_TEST_AZURE"]
async fn on_azure() {
    conforms(Some("SHUKEI_TEST_AZURE")).await;
}

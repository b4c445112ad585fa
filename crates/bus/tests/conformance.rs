//! One contract, on every binder. Each takes its server's address from the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use shukei_bus::*;
use shukei_db::Db;
use tokio::time::{sleep, timeout};

/// How long to go on listening for what must not come.
const QUIET: Duration = Duration::from_millis(1500);

struct Broker {
    bus: Bus,
    db: Db,
    address: String,
    destination: Destination,
    _folder: tempfile::TempDir,
}

impl Broker {
    async fn new(database: Option<&str>, broker: Option<&str>) -> Self {
        let (variable, own) =
            (|name: &str| std::env::var(name).expect(name), rand::random::<u64>());
        let database = database.map(|name| format!("{}?schema=test_{own:x}", variable(name)));
        let (folder, address) =
            (tempfile::tempdir().unwrap(), broker.map_or(Bus::EMBEDDED.to_owned(), variable));
        let db = Db::open(folder.path(), database.as_deref()).await.unwrap();
        let destination = Destination::new(&format!("test.{own:x}")).unwrap();
        Self {
            bus: Bus::new(&db, &address, None).unwrap(),
            db,
            address,
            destination,
            _folder: folder,
        }
    }

    async fn group(&self, name: &str, is_ordered: bool, prefetch: u16) -> Group {
        let group = Group { is_ordered, prefetch, ..self.destination.group(name).unwrap() };
        self.bus.declare(&group).await.map(|()| group).unwrap()
    }

    async fn publish(&self, numbers: std::ops::Range<u32>, keys: u32) {
        let messages: Vec<_> = numbers
            .map(|n| Message::new(Some(format!("key {}", n % keys)), n.to_string()))
            .collect();
        self.bus.publish(&self.destination, &messages).await.unwrap();
    }

    async fn replay(&self, destination: &Destination, start: Start) -> Vec<Record> {
        self.bus.replay(destination, start).await.unwrap().try_collect().await.unwrap()
    }

    async fn lag_reaches(&self, group: &Group, expected: u64) {
        while self.bus.lag(group).await.unwrap().0 != expected {
            sleep(Duration::from_millis(200)).await;
        }
    }
}

fn number(message: &Message) -> u32 {
    String::from_utf8_lossy(&message.body).parse().unwrap()
}

fn numbers(records: &[Record]) -> Vec<u32> {
    records.iter().map(|record| number(&record.message)).collect()
}

async fn joined(bus: &Bus, group: &Group) -> Consumer {
    let mut consumer = bus.subscribe(group.clone());
    assert!(matches!(consumer.next().await, Incoming::Joined));
    consumer
}

/// Handles `count` messages on whichever member gets them.
async fn handle(members: &mut [Consumer], count: usize) -> Vec<u32> {
    let mut handled = Vec::new();
    while handled.len() < count {
        let (delivery, ..) = futures::future::select_all(
            members.iter_mut().map(|member| Box::pin(member.next_message())),
        )
        .await;
        handled.push(number(&delivery.message));
        delivery.ack();
    }
    handled
}

async fn each_group_gets_every_message_and_one_member_handles_it(broker: Broker) {
    let (shared, other) =
        (broker.group("shared", false, 5).await, broker.group("other", false, 50).await);
    let mut members =
        futures::future::join_all([joined(&broker.bus, &shared), joined(&broker.bus, &shared)])
            .await;
    broker.publish(0..200, 50).await;
    for members in [&mut members[..], &mut [broker.bus.subscribe(other)]] {
        assert_eq!(BTreeSet::from_iter(handle(members, 200).await), BTreeSet::from_iter(0..200));
        assert!(timeout(QUIET, handle(members, 1)).await.is_err(), "a message came twice");
    }
}

async fn a_member_that_is_stuck_does_not_stop_the_others(broker: Broker) {
    let group = broker.group("workers", false, 1).await;
    let mut members =
        futures::future::join_all([joined(&broker.bus, &group), joined(&broker.bus, &group)]).await;
    broker.publish(0..200, 200).await;
    let _held = members[0].next_message().await;
    assert_eq!(BTreeSet::from_iter(handle(&mut members[1..], 30).await).len(), 30);
}

async fn the_messages_of_a_key_stay_in_order(broker: Broker) {
    let group = broker.group("ordered", true, 7).await;
    let mut members =
        futures::future::join_all([joined(&broker.bus, &group), joined(&broker.bus, &group)]).await;
    for hundred in 0..3 {
        broker.publish(100 * hundred..100 * (hundred + 1), 9).await;
    }
    let mut by_key = BTreeMap::<u32, Vec<u32>>::new();
    handle(&mut members, 300)
        .await
        .into_iter()
        .for_each(|number| by_key.entry(number % 9).or_default().push(number));
    for (key, numbers) in by_key {
        assert_eq!(numbers, Vec::from_iter((key..300).step_by(9)));
    }
}

async fn a_member_holds_no_more_than_its_prefetch(broker: Broker) {
    let mut member = broker.bus.subscribe(broker.group("slow", true, 3).await);
    broker.publish(0..20, 1).await;
    let held =
        [member.next_message().await, member.next_message().await, member.next_message().await];
    assert!(timeout(QUIET, member.next_message()).await.is_err());
    held.into_iter().for_each(Delivery::ack);
    assert_eq!(handle(&mut [member], 17).await, Vec::from_iter(3..20));
}

async fn an_acknowledgement_never_covers_an_unfinished_message(broker: Broker) {
    let group = broker.group("leavers", true, 10).await;
    broker.publish(0..3, 1).await;
    let mut leaver = broker.bus.subscribe(group.clone());
    leaver.next_message().await.ack();
    let unfinished = leaver.next_message().await;
    leaver.next_message().await.ack();
    leaver.close().await;
    drop(unfinished);
    assert_eq!(handle(&mut [broker.bus.subscribe(group)], 1).await, [1]);
}

async fn a_message_that_is_given_back_comes_again(broker: Broker) {
    let mut member = broker.bus.subscribe(broker.group("fickle", true, 10).await);
    broker.publish(0..2, 1).await;
    drop(member.next_message().await);
    assert_eq!(handle(&mut [member], 2).await, [0, 1]);
}

async fn messages_are_replayed_from_an_offset_or_a_time_and_then_followed(broker: Broker) {
    let destination = &broker.destination;
    assert!(broker.replay(destination, Start::First).await.is_empty());
    broker.publish(0..5, 1).await;
    sleep(Duration::from_millis(20)).await;
    let time = jiff::Timestamp::now() - Duration::from_millis(10);
    broker.publish(5..8, 1).await;

    let all = broker.replay(destination, Start::First).await;
    assert_eq!(numbers(&all), Vec::from_iter(0..8));
    assert_eq!(
        numbers(&broker.replay(destination, Start::Offset(all[3].offset.clone())).await),
        [3, 4, 5, 6, 7]
    );
    assert_eq!(numbers(&broker.replay(destination, Start::Time(time)).await), [5, 6, 7]);
    assert!(matches!(
        broker.bus.replay(destination, Start::Offset("soon".into())).await,
        Err(BusError::Refused(_))
    ));

    let tail = broker.bus.tail(destination, Start::Next).await.unwrap();
    broker.publish(8..10, 1).await;
    assert_eq!(numbers(&tail.take(2).try_collect::<Vec<_>>().await.unwrap()), [8, 9]);
}

async fn a_dead_letter_is_kept_whole_with_its_reason(broker: Broker) {
    let group = broker.group("picky", true, 10).await;
    let mut message = Message::new(Some("鍵".to_owned()), [0, 255, 10]);
    message.headers.insert("trace".to_owned(), "abc".to_owned());
    broker.bus.publish(&broker.destination, std::slice::from_ref(&message)).await.unwrap();
    let mut member = broker.bus.subscribe(group.clone());
    member.next_message().await.dead_letter("it is noise").await.unwrap();
    member.close().await;

    message.headers.insert("error".to_owned(), "it is noise".to_owned());
    let dead: Vec<_> = broker
        .replay(&group.dead_letters(), Start::First)
        .await
        .into_iter()
        .map(|record| record.message)
        .collect();
    assert_eq!(dead, [message]);
    broker.publish(0..1, 1).await;
    assert_eq!(handle(&mut [broker.bus.subscribe(group)], 1).await, [0]);
}

async fn lag_counts_what_a_group_has_yet_to_get(broker: Broker) {
    let group = broker.group("behind", true, 10).await;
    broker.publish(0..25, 4).await;
    broker.lag_reaches(&group, 25).await;
    let mut members = [broker.bus.subscribe(group.clone())];
    assert_eq!(handle(&mut members, 25).await.len(), 25);
    broker.lag_reaches(&group, 0).await;
}

async fn the_previous_broker_is_drained_while_the_new_one_is_published_to(broker: Broker) {
    let group = broker.group("movers", true, 10).await;
    broker.publish(0..10, 3).await;
    let folder = tempfile::tempdir().unwrap();
    let moving = match broker.bus.is_embedded() {
        true => return assert!(Bus::new(&broker.db, Bus::EMBEDDED, Some(Bus::EMBEDDED)).is_err()),
        false => Bus::new(
            &Db::open(folder.path(), None).await.unwrap(),
            Bus::EMBEDDED,
            Some(&broker.address),
        )
        .unwrap(),
    };
    moving.publish(&broker.destination, &[Message::new(None, "10")]).await.unwrap();
    assert_eq!(
        BTreeSet::from_iter(handle(&mut [moving.subscribe(group)], 11).await),
        BTreeSet::from_iter(0..11)
    );
    assert_eq!(broker.replay(&broker.destination, Start::First).await.len(), 10);
}

macro_rules! suite {
    ($name:ident, $database:expr, $broker:expr $(, #[$needs:meta])?) => {
        mod $name {
            macro_rules! check {
                ($check:ident) => {
                    #[tokio::test(flavor = "multi_thread")]
                    $(#[$needs])?
                    async fn $check() {
                        let checking = super::$check(super::Broker::new($database, $broker).await);
                        super::timeout(super::Duration::from_secs(60), checking).await.expect("it is stuck");
                    }
                };
            }
            check!(each_group_gets_every_message_and_one_member_handles_it);
            check!(a_member_that_is_stuck_does_not_stop_the_others);
            check!(the_messages_of_a_key_stay_in_order);
            check!(a_member_holds_no_more_than_its_prefetch);
            check!(an_acknowledgement_never_covers_an_unfinished_message);
            check!(a_message_that_is_given_back_comes_again);
            check!(messages_are_replayed_from_an_offset_or_a_time_and_then_followed);
            check!(a_dead_letter_is_kept_whole_with_its_reason);
            check!(lag_counts_what_a_group_has_yet_to_get);
            check!(the_previous_broker_is_drained_while_the_new_one_is_published_to);
        }
    };
}

suite!(sqlite, None, None);
suite!(postgres, Some("SHUKEI_TEST_POSTGRES"), None, #[ignore = "needs SHUKEI_TEST_POSTGRES"]);
suite!(rabbitmq, None, Some("SHUKEI_TEST_RABBITMQ"), #[ignore = "needs SHUKEI_TEST_RABBITMQ"]);
suite!(kafka, None, Some("SHUKEI_TEST_KAFKA"), #[ignore = "needs SHUKEI_TEST_KAFKA and the kafka feature"]);
suite!(pulsar, None, Some("SHUKEI_TEST_PULSAR"), #[ignore = "needs SHUKEI_TEST_PULSAR and the pulsar feature"]);

#[tokio::test]
#[ignore = "needs SHUKEI_TEST_RABBITMQ_TLS"]
async fn rabbitmq_checks_the_certificate_and_the_password() {
    let broker = Broker::new(None, Some("SHUKEI_TEST_RABBITMQ_TLS")).await;
    broker.publish(0..1, 1).await;
    let unknown_authority = broker.address.split("&ca=").next().unwrap().to_owned();
    for (address, why) in [
        (unknown_authority, "certificate"),
        (broker.address.replace(":guest@", ":hunter2@"), "REFUSED"),
    ] {
        let bus = Bus::new(&broker.db, &address, None).unwrap();
        let error =
            bus.publish(&broker.destination, &[Message::default()]).await.unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
}

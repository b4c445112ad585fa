//! The job system's promises, on each database and broker, with a clock that is moved instead of waited for.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use shukei_bus::{Bus, Message, Start};
use shukei_db::Db;
use shukei_jobs::*;
use tokio_util::sync::CancellationToken;

const PATIENCE: Duration = Duration::from_secs(60);

struct Store {
    jobs: Jobs,
    db: Db,
    clock: Clock,
    broker: Option<Bus>,
    /// Its own, since tests share a broker.
    lane: &'static str,
    folder: tempfile::TempDir,
}

impl Store {
    async fn new(database: Option<&str>, broker: Option<&str>) -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::default());
        let (variable, lane) = (
            |name: &str| std::env::var(name).expect(name),
            format!("test_{:x}", rand::random::<u64>()),
        );
        let database = database.map(|name| format!("{}?schema={lane}", variable(name)));
        let db = Db::open(folder.path(), database.as_deref()).await.unwrap();
        let broker = broker.map(|name| Bus::new(&db, &variable(name), None).unwrap());
        Self {
            jobs: Jobs::new(db.clone(), clock.clone()),
            db,
            clock,
            broker,
            lane: lane.leak(),
            folder,
        }
    }

    async fn add(&self, tenant: &str, payloads: &[&str]) -> u64 {
        let job = |payload: &&str| NewJob {
            payload: (*payload).into(),
            once_key: Some(format!("{tenant} {payload}")),
            ..Default::default()
        };
        let batch = NewBatch {
            lane: self.lane.into(),
            tenant: tenant.into(),
            due_at: None,
            jobs: payloads.iter().map(job).collect(),
        };
        self.jobs.enqueue(vec![batch]).await.unwrap()
    }

    async fn claim(&self, worker: &str) -> Option<Arc<Claim>> {
        self.jobs.claim(self.lane, worker).await.unwrap().map(Arc::new)
    }

    async fn complete(&self, claim: &Arc<Claim>, verdict: Verdict) -> Completion {
        self.jobs
            .complete(claim, &vec![verdict; claim.jobs.len()], Vec::new(), |_| PATIENCE)
            .await
            .unwrap()
    }

    async fn job(&self, id: JobId) -> JobRecord {
        self.jobs.get(id).await.unwrap().unwrap()
    }

    async fn finished(&self, id: JobId) -> JobRecord {
        self.jobs.wait_for(id, PATIENCE, std::future::pending()).await.unwrap().unwrap()
    }

    fn start_worker(&self) -> tokio_util::sync::DropGuard {
        let lane = Lane {
            name: self.lane,
            slots: 2,
            slots_per_tenant: 1,
            is_exclusive: false,
            most_failures: 3,
            first_retry: Duration::ZERO,
            backoff_factor: 2,
            deadline: Duration::from_secs(20),
            handler: Arc::new(DoesAsTold),
        };
        let (worker, stop) = (
            Worker::new(self.jobs.clone(), self.broker.clone(), |_| {}).unwrap(),
            CancellationToken::new(),
        );
        let guard = stop.clone().drop_guard();
        if let Some(bus) = self.broker.clone() {
            let jobs = self.jobs.clone();
            tokio::spawn(
                stop.clone().run_until_cancelled_owned(async move { jobs.relay(&bus).await }),
            );
        }
        tokio::spawn(async move { worker.run(vec![lane], stop).await.unwrap() });
        guard
    }
}

fn done() -> Verdict {
    Verdict::Done(Output::default())
}

struct DoesAsTold;

#[async_trait]
impl Handler for DoesAsTold {
    async fn run(
        &self,
        claim: Arc<Claim>,
        abandon: CancellationToken,
    ) -> Result<Vec<Verdict>, Outage> {
        let mut verdicts = Vec::new();
        for job in &claim.jobs {
            verdicts.push(match job.payload.split(' ').next().unwrap() {
                "crash" => panic!("as told"),
                "hang" => {
                    abandon.cancelled().map(|()| Verdict::Fail(Failure::new("abandoned"))).await
                }
                "flaky" => Verdict::Retry(Failure::new("not now")),
                "hopeless" => Verdict::Fail(Failure::new("never")),
                _ => done(),
            });
        }
        Ok(verdicts)
    }
}

async fn a_worker_that_lost_its_lease_cannot_complete_or_renew(store: Store) {
    store.add("a", &["one"]).await;
    let stale = store.claim("paused").await.unwrap();
    assert!(store.claim("other").await.is_none());

    store.clock.advance(LEASE + Duration::from_secs(1));
    let fresh = store.claim("other").await.unwrap();

    assert!(!store.jobs.renew(&stale).await.unwrap());
    assert_eq!(
        store.complete(&stale, Verdict::Fail(Failure::new("stale"))).await,
        Completion::LeaseLost
    );
    assert_ne!(store.complete(&fresh, done()).await, Completion::LeaseLost);
    let job = store.job(1).await;
    assert_eq!((job.state, job.attempts), (State::Succeeded, 2));
}

async fn a_renewed_lease_keeps_a_long_job_from_running_twice(store: Store) {
    store.add("a", &["one"]).await;
    let claim = store.claim("slow").await.unwrap();
    for _ in 0..5 {
        store.clock.advance(LEASE / 2);
        assert!(store.jobs.renew(&claim).await.unwrap());
        assert!(store.claim("other").await.is_none());
    }
}

async fn repeating_an_enqueue_or_a_completion_changes_nothing(store: Store) {
    assert_eq!(store.add("a", &["one", "two"]).await, 2);
    assert_eq!(store.add("a", &["one", "two"]).await, 0);
    let claim = store.claim("w").await.unwrap();
    let (verdicts, next) = (
        [done(), done()],
        NewBatch { lane: "next".into(), jobs: vec![NewJob::default()], ..Default::default() },
    );
    for _ in 0..2 {
        store.jobs.complete(&claim, &verdicts, vec![next.clone()], |_| PATIENCE).await.unwrap();
    }
    assert_eq!(store.jobs.list(&JobFilter::default(), 10).await.unwrap().len(), 3);
}

async fn a_dead_workers_batch_is_taken_back_without_waiting_for_its_lease(store: Store) {
    store.add("a", &["one"]).await;
    let (doomed, survivor) = (store.db.join().unwrap(), store.db.join().unwrap());
    store.claim(doomed.name()).await.unwrap();
    store.jobs.recover_abandoned(&survivor).await.unwrap();
    assert_eq!(store.job(1).await.state, State::Running);

    let lock = store.folder.path().join("workers").join(doomed.name());
    drop(doomed);
    // As a process that is killed leaves it.
    std::fs::write(lock, "").unwrap();
    store.jobs.recover_abandoned(&survivor).await.unwrap();
    assert_eq!(store.job(1).await.state, State::Queued);
}

async fn a_job_that_kills_its_worker_dies_and_its_neighbours_do_not(store: Store) {
    store.add("a", &["fine 1", "crash", "fine 2"]).await;
    let _worker = store.start_worker();

    let poison = store.finished(2).await;
    assert_eq!(poison.state, State::Dead);
    assert!(poison.note.unwrap().contains("stopped 3 times"));
    assert_eq!(
        [store.finished(1).await.state, store.finished(3).await.state],
        [State::Succeeded; 2]
    );
}

async fn only_what_may_pass_is_retried_and_the_dead_can_be_resent(store: Store) {
    store.add("a", &["flaky", "hopeless", "fine"]).await;
    let _worker = store.start_worker();
    let mut outcomes = Vec::new();
    for id in 1..=3 {
        let job = store.finished(id).await;
        outcomes.push((job.state, job.attempts));
    }
    assert_eq!(outcomes, [(State::Dead, 3), (State::Dead, 1), (State::Succeeded, 1)]);

    assert_eq!(store.jobs.resend(None).await.unwrap(), 2);
    assert_eq!(store.finished(1).await.attempts, 6);
}

async fn a_retry_waits_for_its_backoff(store: Store) {
    store.add("a", &["one"]).await;
    store.complete(&store.claim("w").await.unwrap(), Verdict::Retry(Failure::new("not now"))).await;
    assert!(store.claim("w").await.is_none());
    store.clock.advance(PATIENCE);
    assert!(store.claim("w").await.is_some());
}

async fn a_flood_does_not_go_before_another_tenant(store: Store) {
    for number in 0..20 {
        store.add("flood", &[&number.to_string()]).await;
    }
    store.add("quiet", &["one"]).await;
    let first_two = [
        store.claim("w").await.unwrap().tenant.clone(),
        store.claim("w").await.unwrap().tenant.clone(),
    ];
    assert_eq!(first_two, ["flood", "quiet"]);
}

async fn long_jobs_leave_room_for_others_and_end_at_their_deadline(store: Store) {
    store.add("slow", &["hang 1"]).await;
    store.add("slow", &["hang 2"]).await;
    store.add("quick", &["fine"]).await;
    let _worker = store.start_worker();
    assert_eq!(store.finished(3).await.state, State::Succeeded);
    assert_eq!(
        [store.job(1).await.state, store.job(2).await.state],
        [State::Running, State::Queued]
    );

    store.clock.advance(Duration::from_secs(21));
    assert_eq!(store.finished(1).await.state, State::Dead);
}

async fn a_waiting_job_wakes_when_its_mark_changes_even_if_that_came_first(store: Store) {
    store.add("a", &["one"]).await;
    let wait = || Verdict::Wait {
        mark: "m".into(),
        until: store.clock.now() + PATIENCE,
        note: String::new(),
    };
    store.complete(&store.claim("w").await.unwrap(), wait()).await;
    let job = store.job(1).await;
    assert_eq!((job.state, job.attempts), (State::Waiting, 0));

    store.jobs.set_mark("m", 1).await.unwrap();
    let claim = store.claim("w").await.unwrap();
    store.jobs.set_mark("m", 2).await.unwrap();
    store.complete(&claim, wait()).await;
    assert_eq!(store.job(1).await.state, State::Queued);
}

async fn a_job_cancelled_while_it_runs_stays_cancelled(store: Store) {
    store.add("a", &["one", "two"]).await;
    let claim = store.claim("w").await.unwrap();
    assert!(store.jobs.cancel(1).await.unwrap());

    assert_eq!(
        store.complete(&claim, done()).await,
        Completion::Recorded { cancelled: [1].into() }
    );
    assert_eq!(
        [store.job(1).await.state, store.job(2).await.state],
        [State::Cancelled, State::Succeeded]
    );
}

async fn a_job_that_was_cancelled_and_resent_belongs_to_its_new_batch_alone(store: Store) {
    store.add("a", &["one", "two"]).await;
    let old = store.claim("w").await.unwrap();
    store.jobs.cancel(1).await.unwrap();
    store.jobs.resend(Some(1)).await.unwrap();

    assert_eq!(store.complete(&old, done()).await, Completion::Recorded { cancelled: [1].into() });
    assert_eq!(store.job(1).await.state, State::Queued);
}

async fn a_lease_that_runs_out_wakes_an_idle_worker(store: Store) {
    store.add("a", &["one"]).await;
    let stale = store.claim("frozen").await.unwrap();
    let _worker = store.start_worker();
    store.add("b", &["two"]).await;
    store.finished(2).await;

    store.clock.advance(LEASE + Duration::from_secs(1));
    let job = store.finished(1).await;
    assert_eq!((job.state, job.attempts), (State::Succeeded, 2));
    assert_eq!(store.complete(&stale, done()).await, Completion::LeaseLost);
}

async fn a_message_that_is_no_ticket_is_set_aside(store: Store) {
    let (bus, workers) = (store.broker.as_ref().unwrap(), workers_of(store.lane).unwrap());
    bus.declare(&workers).await.unwrap();
    bus.publish(&workers.destination, &[Message::new(None, "noise")]).await.unwrap();
    let mut dead = bus.tail(&workers.dead_letters(), Start::First).await.unwrap();
    let _worker = store.start_worker();
    assert_eq!(futures::StreamExt::next(&mut dead).await.unwrap().unwrap().message.body, b"noise");
}

async fn a_schedules_jobs_are_listed_from_every_stretch_of_ids(store: Store) {
    let of_schedule = JobFilter { schedule_id: Some(3), ..Default::default() };
    assert!(store.jobs.list(&of_schedule, 10).await.unwrap().is_empty());
    let job = |number: i64| NewJob {
        payload: number.to_string(),
        schedule_id: (number % 10 > 0).then_some(number % 10),
        ..Default::default()
    };
    let (lane, tenant, jobs) = (store.lane.into(), "a".into(), (0..2500).map(job).collect());
    store.jobs.enqueue(vec![NewBatch { lane, tenant, due_at: None, jobs }]).await.unwrap();

    let newest = store.jobs.list(&of_schedule, 100).await.unwrap();
    let rest = JobFilter { before: Some(newest[99].id), ..of_schedule };
    let rest = store.jobs.list(&rest, 1000).await.unwrap();

    let listed = Vec::from_iter(newest.into_iter().chain(rest).map(|job| job.payload));
    assert_eq!(listed, Vec::from_iter((0..250).rev().map(|tens| (tens * 10 + 3).to_string())));
}

macro_rules! suite {
    ($name:ident, $database:expr, $broker:expr, #[$needs:meta], [$($check:ident),*]) => {
        mod $name {$(
            #[tokio::test]
            #[$needs]
            async fn $check() {
                let checking = super::$check(super::Store::new($database, $broker).await);
                tokio::time::timeout(2 * super::PATIENCE, checking).await.expect("it is stuck");
            }
        )*}
    };
}

macro_rules! suites {
    (store: [$($store:ident),*], workers: [$($workers:ident),*], broker: [$($broker:ident),*]) => {
        suite!(sqlite, None, None, #[cfg(test)], [$($store,)* $($workers),*]);
        suite!(postgres, Some("SHUKEI_TEST_POSTGRES"), None, #[ignore = "needs SHUKEI_TEST_POSTGRES"], [$($store,)* $($workers),*]);
        suite!(rabbitmq, None, Some("SHUKEI_TEST_RABBITMQ"), #[ignore = "needs SHUKEI_TEST_RABBITMQ"], [$($broker,)* $($workers),*]);
        suite!(kafka, None, Some("SHUKEI_TEST_KAFKA"), #[ignore = "needs SHUKEI_TEST_KAFKA"], [$($broker,)* $($workers),*]);
        suite!(pulsar, None, Some("SHUKEI_TEST_PULSAR"), #[ignore = "needs SHUKEI_TEST_PULSAR"], [$($broker,)* $($workers),*]);
    };
}

suites! {
    store: [
        a_schedules_jobs_are_listed_from_every_stretch_of_ids,
        a_worker_that_lost_its_lease_cannot_complete_or_renew,
        a_renewed_lease_keeps_a_long_job_from_running_twice,
        repeating_an_enqueue_or_a_completion_changes_nothing,
        a_dead_workers_batch_is_taken_back_without_waiting_for_its_lease,
        a_retry_waits_for_its_backoff,
        a_flood_does_not_go_before_another_tenant,
        a_waiting_job_wakes_when_its_mark_changes_even_if_that_came_first,
        a_job_cancelled_while_it_runs_stays_cancelled,
        a_job_that_was_cancelled_and_resent_belongs_to_its_new_batch_alone
    ],
    workers: [
        a_job_that_kills_its_worker_dies_and_its_neighbours_do_not,
        only_what_may_pass_is_retried_and_the_dead_can_be_resent,
        long_jobs_leave_room_for_others_and_end_at_their_deadline,
        a_lease_that_runs_out_wakes_an_idle_worker
    ],
    broker: [a_message_that_is_no_ticket_is_set_aside]
}

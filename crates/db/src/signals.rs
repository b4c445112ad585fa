//! Wake-ups. Between processes, one is a byte appended to the topic's file, which the others watch.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{DbError, Result};

/// A topic's file starts again from here, which at worst is one wake-up too many.
const LONGEST_FILE: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// A batch may be ready, or has a new deadline.
    Work,
    /// Some jobs have finished.
    Finished,
    /// When schedules are due may have changed.
    Schedules,
}

const TOPICS: [Topic; 3] = [Topic::Work, Topic::Finished, Topic::Schedules];

pub(crate) struct Signals {
    folder: PathBuf,
    channels: Arc<[Channel; 3]>,
    /// Started by the first listener, since most commands never wait.
    watcher: OnceLock<Result<RecommendedWatcher>>,
}

struct Channel {
    path: PathBuf,
    /// How long the file would be if no other process had written to it since it was last looked at.
    expected_length: Mutex<u64>,
    /// How many times other processes have been heard from.
    heard: watch::Sender<u64>,
}

impl Channel {
    fn length(&self) -> u64 {
        self.path.metadata().map_or(0, |file| file.len())
    }

    fn announce(&self) -> std::io::Result<()> {
        self.heard.send_modify(|_| {});
        let mut expected = self.expected_length.lock();
        let mut file = File::options().append(true).create(true).open(&self.path)?;
        if *expected > LONGEST_FILE {
            file.set_len(0)?;
            *expected = 0;
            self.heard.send_modify(|count| *count += 1);
        }
        file.write_all(b".").map(|()| *expected += 1)
    }

    fn look(&self) {
        let mut expected = self.expected_length.lock();
        if std::mem::replace(&mut *expected, self.length()) != *expected {
            self.heard.send_modify(|count| *count += 1);
        }
    }
}

pub struct Listener {
    receiver: watch::Receiver<u64>,
    from_others: u64,
}

impl Listener {
    /// Waits for a wake-up since the last, and says whether any came from another process.
    pub async fn next(&mut self) -> bool {
        if self.receiver.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        let from_others = *self.receiver.borrow_and_update();
        std::mem::replace(&mut self.from_others, from_others) != from_others
    }
}

impl Signals {
    pub fn new(folder: &Path) -> Result<Self> {
        let folder = folder.join("signals");
        fs::create_dir_all(&folder)?;
        let channel = |topic| Channel {
            path: folder.join(format!("{topic:?}")),
            expected_length: Mutex::new(0),
            heard: watch::Sender::new(0),
        };
        let channels = Arc::new(TOPICS.map(channel));
        channels.iter().for_each(Channel::look);
        Ok(Self { folder, channels, watcher: OnceLock::new() })
    }

    pub fn announce(&self, topic: Topic) {
        // If this fails, as on a full disk, the other processes' sweep finds the work.
        let _ = self.channels[topic as usize].announce();
    }

    pub fn listen(&self, topic: Topic) -> Result<Listener> {
        let watcher = self.watcher.get_or_init(|| {
            self.watch()
                .map_err(|error| DbError::new(format!("cannot watch for other processes: {error}")))
        });
        watcher.as_ref().map_err(Clone::clone)?;
        let receiver = self.channels[topic as usize].heard.subscribe();
        let from_others = *receiver.borrow();
        Ok(Listener { receiver, from_others })
    }

    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let channels = self.channels.clone();
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                if !event.is_ok_and(|event| event.kind.is_access()) {
                    channels.iter().for_each(Channel::look);
                }
            })?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    }
}

//! Wake-ups. Between processes, one is a file that comes and goes in a watched folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;

use crate::{DbError, Result};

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
    own_suffix: String,
    /// By topic, how many wake-ups have come from other processes.
    channels: Arc<[watch::Sender<u64>; 3]>,
    /// Started by the first listener, since most commands never wait.
    watcher: OnceLock<Result<RecommendedWatcher>>,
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
        let channels = Arc::new(TOPICS.map(|_| watch::Sender::new(0)));
        Ok(Self {
            folder,
            own_suffix: format!(".{:016x}", rand::random::<u64>()),
            channels,
            watcher: OnceLock::new(),
        })
    }

    pub fn announce(&self, topic: Topic) {
        self.channels[topic as usize].send_modify(|_| {});
        // If this fails, as on a full disk, the other processes' sweep finds the work.
        let path = self.folder.join(format!("{topic:?}{}", self.own_suffix));
        let _ = File::create(&path).and_then(|_| fs::remove_file(&path));
    }

    pub fn listen(&self, topic: Topic) -> Result<Listener> {
        let watcher = self.watcher.get_or_init(|| {
            self.watch()
                .map_err(|error| DbError::new(format!("cannot watch for other processes: {error}")))
        });
        watcher.as_ref().map_err(Clone::clone)?;
        let receiver = self.channels[topic as usize].subscribe();
        let from_others = *receiver.borrow();
        Ok(Listener { receiver, from_others })
    }

    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let (channels, own_suffix) = (self.channels.clone(), self.own_suffix.clone());
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                let names = |event: &notify::Event, topic: Topic| {
                    let mut names =
                        event.paths.iter().filter_map(|path| path.file_name()?.to_str());
                    event.kind.is_create()
                        && names.any(|name| {
                            name.starts_with(&format!("{topic:?}.")) && !name.ends_with(&own_suffix)
                        })
                };
                // After lost events, anything may have happened.
                for topic in TOPICS.into_iter().filter(|&topic| {
                    event.as_ref().map_or(true, |event| event.need_rescan() || names(event, topic))
                }) {
                    channels[topic as usize].send_modify(|count| *count += 1);
                }
            })?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    }
}

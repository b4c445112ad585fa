//! Between processes, a wake-up is a byte appended to the topic's file, which the others watch.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use crate::topics::Topics;
use crate::{DbError, Result, Topic};

/// A topic's file starts again from here, which at worst is one wake-up too many.
const LONGEST_FILE: u64 = 1 << 20;

pub(super) struct Signals {
    folder: PathBuf,
    channels: Arc<[Channel]>,
    /// Started by the first listener, since most commands never wait.
    watcher: OnceLock<Result<RecommendedWatcher>>,
}

struct Channel {
    topic: Topic,
    topics: Arc<Topics>,
    path: PathBuf,
    /// How long the file would be if no other process had written to it since it was last looked at.
    expected_length: Mutex<u64>,
}

impl Channel {
    fn look(&self) {
        let mut expected = self.expected_length.lock();
        let length = self.path.metadata().map_or(0, |file| file.len());
        if std::mem::replace(&mut *expected, length) != length {
            self.topics.raised_elsewhere(self.topic);
        }
    }
}

impl Signals {
    pub fn new(folder: &Path, topics: Arc<Topics>) -> Result<Self> {
        let folder = folder.join("signals");
        fs::create_dir_all(&folder)?;
        let channels = Topic::ALL.map(|topic| Channel {
            topic,
            topics: topics.clone(),
            path: folder.join(format!("{topic:?}")),
            expected_length: Mutex::new(0),
        });
        channels.iter().for_each(Channel::look);
        Ok(Self { folder, channels: channels.into(), watcher: OnceLock::new() })
    }

    pub fn announce(&self, topic: Topic) -> io::Result<()> {
        let channel = &self.channels[topic as usize];
        let mut expected = channel.expected_length.lock();
        let mut file = File::options().append(true).create(true).open(&channel.path)?;
        if *expected > LONGEST_FILE {
            file.set_len(0)?;
            *expected = 0;
            channel.topics.raised_elsewhere(topic);
        }
        file.write_all(b".").map(|()| *expected += 1)
    }

    pub fn watch(&self) -> Result<()> {
        let start = || -> notify::Result<RecommendedWatcher> {
            let channels = self.channels.clone();
            let look = move |event: notify::Result<Event>| {
                // An error or an overflow names no file, and may stand for any.
                let paths = event.map_or_default(|event| event.paths);
                let may_be_meant = |channel: &&Channel| {
                    paths.is_empty()
                        || paths.iter().any(|path| path.file_name() == channel.path.file_name())
                };
                channels.iter().filter(may_be_meant).for_each(Channel::look);
            };
            let changes = Config::default().with_event_kinds(EventKindMask::CORE);
            let mut watcher = RecommendedWatcher::new(look, changes)?;
            watcher.watch(&self.folder, RecursiveMode::NonRecursive).map(|()| watcher)
        };
        let watcher = self.watcher.get_or_init(|| {
            start()
                .map_err(|error| DbError::new(format!("cannot watch for other processes: {error}")))
        });
        watcher.as_ref().map(drop).map_err(Clone::clone)
    }
}

-- The `wake_at` that a broker was last told of. While the two differ, the batch owes a message.
ALTER TABLE batches ADD COLUMN dispatched_for INTEGER NOT NULL DEFAULT 0;
CREATE INDEX batches_to_dispatch ON batches (wake_at) WHERE dispatched_for <> wake_at;

-- The embedded broker's log. Writers take turns, so ids are in the order of their commits.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    destination TEXT NOT NULL,
    part INTEGER NOT NULL,
    at INTEGER NOT NULL,
    key TEXT,
    headers TEXT,                   -- a JSON object
    body BLOB NOT NULL
);
CREATE INDEX messages_in_order ON messages (destination, id);
CREATE INDEX messages_by_part ON messages (destination, part, id);

-- How far each consumer group has got in each partition, and which member has it now.
CREATE TABLE positions (
    destination TEXT NOT NULL,
    group_name TEXT NOT NULL,
    part INTEGER NOT NULL,
    done_up_to INTEGER NOT NULL DEFAULT 0,
    lease INTEGER NOT NULL DEFAULT 0,
    leased_until INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (destination, group_name, part)
);

CREATE INDEX jobs_that_are_runs ON jobs (id) WHERE lane = 'pipeline.run';

-- The files that have started a run. These outlive the runs, so that no listing starts one again.
CREATE TABLE arrivals (
    pipeline TEXT NOT NULL,
    file TEXT NOT NULL,
    version TEXT NOT NULL,
    PRIMARY KEY (pipeline, file)
);

-- The tables and datasets that reports were built from, as JSON.
CREATE TABLE definitions (hash TEXT PRIMARY KEY, text TEXT NOT NULL);

-- Each table's accepted events. A position is the microsecond at which a batch was accepted.
CREATE TABLE event_logs (
    name TEXT PRIMARY KEY,
    head INTEGER NOT NULL DEFAULT 0,
    sifted INTEGER NOT NULL DEFAULT 0,   -- repeats are gone up to here
    landed INTEGER NOT NULL DEFAULT 0,   -- the table has them up to here
    trimmed INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    accepted INTEGER NOT NULL DEFAULT 0,
    rejected INTEGER NOT NULL DEFAULT 0,
    duplicates INTEGER NOT NULL DEFAULT 0,
    dropped INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE event_batches (
    name TEXT NOT NULL,
    position INTEGER NOT NULL,
    source TEXT NOT NULL,
    is_behind INTEGER NOT NULL,          -- the broker had more, perhaps of sources not yet heard from
    events INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    body BLOB NOT NULL,                  -- an Arrow stream
    PRIMARY KEY (name, position)
);
CREATE TABLE event_keys (name TEXT NOT NULL, position INTEGER NOT NULL, hashes BLOB NOT NULL, PRIMARY KEY (name, position));
CREATE TABLE event_readers (name TEXT NOT NULL, reader TEXT NOT NULL, position INTEGER NOT NULL, PRIMARY KEY (name, reader));

-- Event times here are microseconds.
CREATE TABLE streams (
    name TEXT PRIMARY KEY,
    generation INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    replays_from INTEGER,
    tells_again INTEGER NOT NULL DEFAULT 0,
    watermark INTEGER                    -- where the generation before had got
);

-- A table's lander or a stream's partition. It is held for as long as its holder is a worker.
CREATE TABLE stream_units (
    name TEXT PRIMARY KEY,
    holder TEXT,
    lease INTEGER NOT NULL,
    generation INTEGER NOT NULL DEFAULT 0,
    checkpoint TEXT,
    is_delivered INTEGER NOT NULL DEFAULT 0,
    watermark INTEGER,
    cells INTEGER NOT NULL DEFAULT 0,
    state_bytes INTEGER NOT NULL DEFAULT 0,
    late INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    latest_panes TEXT                    -- its last few, as JSON Lines
);
CREATE TABLE stream_workers (name TEXT PRIMARY KEY, seen_until INTEGER NOT NULL);

-- Ids are given out again after a backup is restored, so a key's webhook secret goes by this too.
ALTER TABLE keys ADD COLUMN webhook_salt TEXT NOT NULL DEFAULT '';

-- The console's sign-ins. One ends when its key's hash does.
CREATE TABLE sessions (hash TEXT PRIMARY KEY, key_hash TEXT NOT NULL, expires_at INTEGER NOT NULL);
CREATE INDEX sessions_by_key ON sessions (key_hash, expires_at);

-- What each worker finished in each second.
CREATE TABLE activity (
    at INTEGER NOT NULL,
    lane TEXT NOT NULL,
    worker TEXT NOT NULL,
    due_at INTEGER NOT NULL,        -- 0 for work that belongs to no occurrence
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    total_millis INTEGER NOT NULL,  -- from being sent to finishing
    most_millis INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    PRIMARY KEY (at, lane, worker, due_at)
);
CREATE INDEX activity_of_occurrences ON activity (lane, due_at) WHERE due_at <> 0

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
CREATE TABLE definitions (hash TEXT PRIMARY KEY, text TEXT NOT NULL)

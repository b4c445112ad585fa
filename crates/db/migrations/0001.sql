-- Times are milliseconds since 1970. An owner is a key's id, or 0 for the operator.

-- Unfinished work. A row is also its jobs' outbox entry: workers are woken to it, and claim it.
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane TEXT NOT NULL,
    state TEXT NOT NULL,            -- queued, running or waiting
    tenant TEXT NOT NULL,
    turn INTEGER NOT NULL,          -- the order within a lane, in which tenants alternate
    size INTEGER NOT NULL,
    wake_at INTEGER NOT NULL,       -- when it may start, its lease ends, or its wait does
    due_at INTEGER,                 -- the occurrence that it belongs to
    attempt INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    suspect INTEGER NOT NULL DEFAULT 0,
    worker TEXT,
    started_at INTEGER,
    awaits TEXT                     -- the mark that it waits on; while it runs, any that has changed
);
CREATE INDEX IF NOT EXISTS batches_by_turn ON batches (lane, turn);
CREATE INDEX IF NOT EXISTS batches_by_time ON batches (lane, wake_at);
CREATE INDEX IF NOT EXISTS batches_by_tenant ON batches (lane, tenant, turn);

-- A job's row is written once, unless the job moves to another batch.
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane TEXT NOT NULL,
    batch_id INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    once_key TEXT,                  -- no two jobs share one
    schedule_id INTEGER,
    parent_id INTEGER,
    due_at INTEGER,
    created_at INTEGER NOT NULL,
    resent_at INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,  -- in earlier batches
    failures INTEGER NOT NULL DEFAULT 0,  -- since it was last sent
    note TEXT,                      -- why it is waiting, or why it last failed
    detail TEXT,                    -- the same, for the operator alone
    payload TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS jobs_by_batch ON jobs (batch_id);
CREATE INDEX IF NOT EXISTS jobs_by_owner ON jobs (owner, id) WHERE owner <> 0;
CREATE INDEX IF NOT EXISTS jobs_by_parent ON jobs (parent_id) WHERE parent_id IS NOT NULL;
CREATE UNIQUE INDEX IF NOT EXISTS jobs_once ON jobs (once_key) WHERE once_key IS NOT NULL;

-- A job is finished when it has a row here, and otherwise is in its batch's state.
CREATE TABLE IF NOT EXISTS outcomes (
    job_id INTEGER PRIMARY KEY,
    state TEXT NOT NULL,            -- succeeded, dead, cancelled or removed
    attempts INTEGER NOT NULL,
    started_at INTEGER,
    finished_at INTEGER NOT NULL,
    object TEXT,
    result TEXT,
    note TEXT,
    detail TEXT
);
CREATE INDEX IF NOT EXISTS outcomes_unsuccessful ON outcomes (state, job_id) WHERE state <> 'succeeded';

-- Tables' versions, and the next time of each periodic duty.
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL, changed_at INTEGER);

-- Schedules that share a cron and a zone share a clock, so firing them rewrites none of their rows.
CREATE TABLE IF NOT EXISTS clocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cron TEXT NOT NULL,
    zone TEXT NOT NULL,             -- empty for each account's own
    fired_up_to INTEGER NOT NULL,
    UNIQUE (cron, zone)
);

CREATE TABLE IF NOT EXISTS schedules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner INTEGER NOT NULL,
    name TEXT NOT NULL,
    clock_id INTEGER NOT NULL,
    neighbourhood TEXT NOT NULL,    -- orders schedules as their accounts' rows are stored
    paused INTEGER NOT NULL DEFAULT 0,
    active_from INTEGER NOT NULL,
    forgotten_up_to INTEGER,        -- its latest occurrence whose job retention has removed
    definition TEXT NOT NULL,
    UNIQUE (owner, name)
);
CREATE INDEX IF NOT EXISTS schedules_by_clock ON schedules (clock_id, neighbourhood, id);

CREATE TABLE IF NOT EXISTS keys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    hash TEXT NOT NULL UNIQUE,
    name TEXT,
    accounts TEXT,                  -- a JSON list, or null for an admin
    created_at INTEGER NOT NULL,
    revoked_at INTEGER
);

CREATE TABLE IF NOT EXISTS secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE IF NOT EXISTS audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    actor INTEGER NOT NULL,
    action TEXT NOT NULL,
    subject INTEGER,
    detail TEXT NOT NULL
)

-- A schedule's jobs, within each stretch of 1,024 ids. By the schedule alone, each of a burst's
-- commits would rewrite pages all over the index.
CREATE INDEX jobs_by_schedule ON jobs ((id / 1024), schedule_id) WHERE schedule_id IS NOT NULL;

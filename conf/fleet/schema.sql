-- Tables for `perftape export --format clickhouse`. On each server of the cluster, run
-- `perftape-clickhouse schema cluster=NAME`.
--
-- A row's sorting key is its identity, and a host's rows share a shard. So rows that are loaded
-- again replace themselves, and a query that says FINAL counts each once.
--
-- Columns named wall* are nanoseconds since 1970. A name that is unknown is ''; a number, -1.

CREATE DATABASE IF NOT EXISTS perftape;

-- wall is the best estimate, within wall_min and wall_max. Stacks are leaf first.
CREATE TABLE IF NOT EXISTS perftape.samples_local (
    time DateTime,
    host String,
    boot String,
    recorder String,
    stream UInt64,
    label_keys Array(String),
    label_values Array(String),
    cpu Int32,
    sequence UInt64,
    event String,
    wall Int64,
    wall_min Int64,
    wall_max Int64,
    period UInt64,
    pid Int32,
    tid Int32,
    idle UInt8,
    comm String,
    unit String,
    container String,
    executable String,
    build_id String,
    symbol String,
    dso String,
    stack Array(String),
    stack_dsos Array(String)
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMMDD(time)
ORDER BY (recorder, host, boot, stream, cpu, sequence);

CREATE TABLE IF NOT EXISTS perftape.samples AS perftape.samples_local
ENGINE = Distributed({cluster}, perftape, samples_local, cityHash64(host));

-- What was counted in one interval. Where running < enabled, scale it by enabled / running.
-- The context of a cgroup or disk has the event NAME@SUBJECT. Where enabled is 0, the value is a
-- gauge's level: take its max or avg, never its sum.
CREATE TABLE IF NOT EXISTS perftape.counters_local (
    time DateTime,
    host String,
    boot String,
    recorder String,
    stream UInt64,
    label_keys Array(String),
    label_values Array(String),
    cpu Int32,
    event String,
    wall_from Int64,
    wall_until Int64,
    value UInt64,
    enabled UInt64,
    running UInt64
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMMDD(time)
ORDER BY (recorder, host, boot, stream, event, cpu, wall_from, wall_until);

CREATE TABLE IF NOT EXISTS perftape.counters AS perftape.counters_local
ENGINE = Distributed({cluster}, perftape, counters_local, cityHash64(host));

-- certainty says whether lost is 'exact', 'at-most' or 'unknown'.
CREATE TABLE IF NOT EXISTS perftape.gaps_local (
    time DateTime,
    host String,
    boot String,
    recorder String,
    stream UInt64,
    label_keys Array(String),
    label_values Array(String),
    cpu Int32,
    event String,
    cause String,
    wall_from Int64,
    wall_until Int64,
    lost UInt64,
    certainty String
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMMDD(time)
ORDER BY (recorder, host, boot, stream, cause, event, cpu, wall_from, wall_until);

CREATE TABLE IF NOT EXISTS perftape.gaps AS perftape.gaps_local
ENGINE = Distributed({cluster}, perftape, gaps_local, cityHash64(host));

-- The blocked or the runnable part of a wait. It is not clipped, and began is its start by the
-- host's monotonic clock, so of the copies that different files hold the longest replaces the rest.
-- Short waits are sampled: each row stands for stands_for like it.
CREATE TABLE IF NOT EXISTS perftape.waits_local (
    time DateTime,
    host String,
    boot String,
    recorder String,
    stream UInt64,
    label_keys Array(String),
    label_values Array(String),
    cpu Int32,
    began UInt64,
    wall_from Int64,
    wall_until Int64,
    stands_for Float64,
    state String,
    waker String,
    waker_pid Int32,
    pid Int32,
    tid Int32,
    comm String,
    unit String,
    container String,
    executable String,
    build_id String,
    stack Array(String),
    stack_dsos Array(String),
    version UInt64
) ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMMDD(time)
ORDER BY (recorder, host, boot, tid, began, state);

CREATE TABLE IF NOT EXISTS perftape.waits AS perftape.waits_local
ENGINE = Distributed({cluster}, perftape, waits_local, cityHash64(host));

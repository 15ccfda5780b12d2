-- The wall time of threads: on a CPU, from the samples of a clock, and off it, from their waits.
SELECT round(sum(nanoseconds) / 1e9, 6) AS seconds, comm, state, arrayStringConcat(stack, ' < ') AS calls
FROM (
    SELECT toFloat64(period) AS nanoseconds, comm, 'running' AS state, stack
    FROM perftape.samples FINAL
    WHERE {selection} AND comm LIKE {comm}
    UNION ALL
    SELECT (least(wall_until, {until}) - greatest(wall_from, {since})) * stands_for AS nanoseconds,
        comm, state, stack
    FROM perftape.waits FINAL
    WHERE recorder = {waits} AND comm LIKE {comm} AND state NOT IN ('running', 'idle')
        AND wall_until > {since} AND wall_from < {until}
)
GROUP BY comm, state, stack
ORDER BY seconds DESC, comm, state
LIMIT {limit}

-- Where threads waited longest, and who woke them. A wait counts as far as it is in the window.
SELECT
    round(sum(inside * stands_for) / 1e9, 6) AS seconds,
    round(sum(stands_for)) AS waits,
    round(max(inside) / 1e9, 6) AS longest,
    argMax(toDateTime(intDiv(greatest(wall_from, {since}), 1000000000)), inside) AS longest_from,
    argMax(host, inside) AS longest_on,
    comm,
    state,
    waker,
    arrayStringConcat(stack, ' < ') AS calls
FROM (
    SELECT *, least(wall_until, {until}) - greatest(wall_from, {since}) AS inside
    FROM perftape.waits FINAL
    WHERE recorder = {waits} AND comm LIKE {comm} AND state NOT IN ('running', 'idle')
        AND wall_until > {since} AND wall_from < {until}
)
GROUP BY comm, state, waker, stack
ORDER BY seconds DESC, comm, state
LIMIT {limit}

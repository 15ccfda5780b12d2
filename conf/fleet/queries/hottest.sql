-- The functions in which the fleet spends most.
SELECT
    round(100 * row.1 / total, 2) AS percent,
    row.1 AS weight,
    row.2 AS samples,
    row.3 AS hosts,
    row.4 AS symbol,
    row.5 AS dso
FROM (
    SELECT sum(periods) AS total, groupArray((periods, hits, seen_on, symbol, dso)) AS rows
    FROM (
        SELECT symbol, dso, sum(period) AS periods, count() AS hits, uniqExact(host) AS seen_on
        FROM perftape.samples FINAL
        WHERE {selection}
        GROUP BY symbol, dso
    )
)
ARRAY JOIN rows AS row
ORDER BY weight DESC, symbol, dso
LIMIT {limit}

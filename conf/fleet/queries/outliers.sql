-- The hosts that differ most from the rest. distance is the percentage of a host's profile that
-- would have to move to match the others' average; symbol is where it has the largest excess.
SELECT
    host,
    round(100 * sum(greatest(share - others, 0.)), 2) AS distance,
    round(100 * argMax(share, share - others), 2) AS percent,
    round(100 * argMax(others, share - others), 2) AS percent_elsewhere,
    argMax(name, share - others) AS symbol,
    argMax(file, share - others) AS dso
FROM (
    SELECT
        name,
        file,
        entry.1 AS host,
        entry.2 AS share,
        (all_shares - share) / greatest(1, (
            SELECT uniqExact(host) FROM perftape.samples WHERE {selection}
        ) - 1) AS others
    FROM (
        SELECT name, file, sum(part) AS all_shares, groupArray((host, part)) AS entries
        FROM (
            SELECT host, row.1 AS name, row.2 AS file, row.3 / total AS part
            FROM (
                SELECT host, sum(periods) AS total, groupArray((symbol, dso, periods)) AS rows
                FROM (
                    SELECT host, symbol, dso, sum(period) AS periods
                    FROM perftape.samples FINAL
                    WHERE {selection}
                    GROUP BY host, symbol, dso
                )
                GROUP BY host
            )
            ARRAY JOIN rows AS row
        )
        GROUP BY name, file
    )
    ARRAY JOIN entries AS entry
)
GROUP BY host
ORDER BY distance DESC, host
LIMIT {limit}

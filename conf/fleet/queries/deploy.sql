-- The functions whose share changed most from before a deploy to after it.
SELECT
    round(100 * (row.2 / total_after - row.1 / total_before), 2) AS change,
    round(100 * row.1 / total_before, 2) AS percent_before,
    round(100 * row.2 / total_after, 2) AS percent_after,
    row.1 AS weight_before,
    row.2 AS weight_after,
    row.3 AS symbol,
    row.4 AS dso
FROM (
    SELECT
        greatest(sum(earlier), 1) AS total_before,
        greatest(sum(later), 1) AS total_after,
        groupArray((earlier, later, symbol, dso)) AS rows
    FROM (
        SELECT
            symbol,
            dso,
            sumIf(period, wall < {deploy}) AS earlier,
            sumIf(period, wall >= {deploy}) AS later
        FROM perftape.samples FINAL
        WHERE {selection}
        GROUP BY symbol, dso
    )
)
ARRAY JOIN rows AS row
ORDER BY abs(change) DESC, symbol, dso
LIMIT {limit}

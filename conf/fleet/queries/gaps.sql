-- What is missing from the window, and so from the other queries' answers.
SELECT
    host,
    cause,
    count() AS gaps,
    sumIf(lost, certainty != 'unknown') AS samples_lost,
    countIf(certainty = 'unknown') AS gaps_of_unknown_loss
FROM perftape.gaps FINAL
WHERE recorder = {recorder} AND wall_until >= {since} AND wall_from <= {until}
GROUP BY host, cause
ORDER BY samples_lost DESC, host, cause
LIMIT {limit}

-- Each load is a transaction of its own, so `xact_start` tells it from the next. Parallel workers repeat it.
SELECT pid, (extract(epoch FROM xact_start) * 1e6)::int8, application_name,
    (extract(epoch FROM clock_timestamp() - query_start) * 1e6)::int8
FROM pg_stat_activity
WHERE state = 'active' AND xact_start IS NOT NULL AND backend_type = 'client backend' AND starts_with(query, $1)
ORDER BY xact_start

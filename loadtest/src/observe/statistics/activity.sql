-- Sessions of other roles show no type, state or text. Parallel workers repeat their leader's query.
SELECT /* stampede observer */
       pid,
       coalesce(query, '') AS query,
       coalesce(state = 'active', false) AS active,
       coalesce({blocked}, false) AS blocked,
       (extract(epoch FROM xact_start) * 1e6)::int8 AS transaction_us,
       coalesce(extract(epoch FROM query_start) * 1e6, 0)::int8 AS started_us,
       coalesce(extract(epoch FROM clock_timestamp() - query_start) * 1e6, 0)::int8 AS age_us
FROM pg_stat_activity
WHERE datname = current_database()
  AND usesysid IS NOT NULL
  AND pid <> pg_backend_pid()
  AND coalesce(backend_type, 'client backend') = 'client backend'

-- A statement inside a function would count its caller twice. Before PostgreSQL 14 there is no `toplevel`.
SELECT /* stampede observer */ coalesce(queryid, 0) AS id, min(query) AS query, sum(calls)::int8 AS calls,
       sum(coalesce(fields ->> 'total_exec_time', fields ->> 'total_time')::float8) AS took_ms
FROM {schema}.pg_stat_statements AS statement, to_jsonb(statement) AS fields
WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND query IS NOT NULL
  AND (fields ->> 'toplevel') IS DISTINCT FROM 'false'
GROUP BY 1

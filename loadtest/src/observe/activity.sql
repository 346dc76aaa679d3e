-- Each process's time on a CPU, in nanoseconds, read where Postgres runs. Null off Linux.
SELECT pid, backend_type = 'client backend' AND pid <> pg_backend_pid(),
    nullif(split_part(pg_read_file('/proc/' || pid || '/schedstat', 0, 64, true), ' ', 1), '')::bigint,
    extract(epoch FROM clock_timestamp())::float8
FROM pg_stat_activity

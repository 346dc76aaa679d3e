-- The server's limit, and what is left of it, of the database's and of the role's. `least` skips nulls.
SELECT current_setting('max_connections')::int,
    greatest(0, least(
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int - count(*),
        (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
            - count(*) FILTER (WHERE datname = current_database()),
        (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)
            - count(*) FILTER (WHERE usename = session_user)
    ))::int
FROM pg_stat_activity
WHERE datname IS NOT NULL AND pid <> pg_backend_pid()

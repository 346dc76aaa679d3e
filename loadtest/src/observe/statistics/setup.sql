SELECT /* stampede observer */
       quote_ident(current_user) AS role,
       pg_size_bytes(current_setting('track_activity_query_size')) AS longest_text,
       (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_stat_statements') AS schema

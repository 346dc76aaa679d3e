SELECT /* stampede observer */
       quote_ident(current_user) AS role,
       (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_stat_statements') AS schema

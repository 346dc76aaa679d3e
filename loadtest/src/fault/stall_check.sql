SELECT /* stampede observer */
       oid::regclass::text AS quoted,
       quote_ident(current_user) AS role,
       relkind IN ('r', 'p', 'v') AS lockable,
       has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE') AS may_lock
FROM pg_class
-- A name that Postgres keeps in mixed case is found without its quotes too.
WHERE oid = to_regclass({table})
   OR pg_table_is_visible(oid) AND lower(relname) = lower({table})
   OR lower(trim('"' FROM relnamespace::regnamespace::text) || '.' || relname) = lower({table})
ORDER BY relname::text = {table} DESC, oid IS NOT DISTINCT FROM to_regclass({table}) DESC

SELECT /* stampede observer */
       oid::regclass::text AS quoted,
       quote_ident(current_user) AS role,
       relkind IN ('r', 'p', 'v') AS lockable,
       has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE') AS may_lock
FROM pg_class
WHERE oid = to_regclass({table})

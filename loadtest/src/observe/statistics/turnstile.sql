BEGIN /* stampede observer */ /* turnstile */ READ ONLY;
SET /* stampede observer */ LOCAL lock_timeout = {patience_ms};
SET /* stampede observer */ LOCAL statement_timeout = 0;
SET /* stampede observer */ LOCAL idle_in_transaction_session_timeout = '3s';
LOCK /* stampede observer */ TABLE {table} IN ACCESS EXCLUSIVE MODE;

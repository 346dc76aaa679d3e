BEGIN /* stampede observer */ READ ONLY;
SET /* stampede observer */ LOCAL lock_timeout = '2s';
SET /* stampede observer */ LOCAL idle_in_transaction_session_timeout = {limit_ms};
LOCK /* stampede observer */ TABLE {table} IN ACCESS EXCLUSIVE MODE;

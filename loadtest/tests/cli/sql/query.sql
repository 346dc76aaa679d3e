-- It divides by zero unless the data and each parameter arrive whole; that's the test.
WITH total AS (SELECT twice(sum(amount)) AS n FROM sales WHERE note = $1 AND size = ANY($2) AND day < $3)
SELECT 1 / (n = 7)::int, pg_sleep(0.3), point(1, 2), '\x00'::bytea, 'large'::size, ';' AS same, 1 AS same
FROM total; /* the end */ -- really

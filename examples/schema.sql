CREATE EXTENSION pg_stat_statements;

CREATE TABLE orders AS
SELECT id, id % 50 AS product FROM generate_series(1, 10000) AS id;

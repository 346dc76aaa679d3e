-- A product's lookup sums orders until it has had so much CPU time, however quick the CPU is at that moment.
-- A view takes the place of the table that gives the lookup its size, so the service's own query stays as it is.
CREATE FUNCTION stampede.cpu_ns() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- Reading this brings the other up to date, which is otherwise done only at each tick of the scheduler.
    PERFORM pg_read_file('/proc/self/stat', 0, 1);
    RETURN split_part(pg_read_file('/proc/self/schedstat', 0, 64), ' ', 1)::bigint;
END $$;

CREATE TABLE stampede.effort AS SELECT 0::bigint AS nanoseconds;

CREATE FUNCTION stampede.work(product_rows int) RETURNS int LANGUAGE plpgsql STABLE AS $$
DECLARE
    done bigint := stampede.cpu_ns() + (SELECT nanoseconds FROM stampede.effort);
BEGIN
    WHILE stampede.cpu_ns() < done LOOP
        PERFORM sum(quantity * power(0.9, age_days)) FROM stampede.orders WHERE id BETWEEN 1 AND 200;
    END LOOP;
    RETURN least(product_rows, 1);
END $$;

ALTER TABLE stampede.tuning RENAME TO stored_tuning;

CREATE VIEW stampede.tuning AS
SELECT trending_rows, trending_version, stampede.work(product_rows) AS product_rows FROM stampede.stored_tuning;

CREATE TABLE stampede.products (
    id integer PRIMARY KEY CHECK (id > 0),
    name text NOT NULL,
    price_cents integer NOT NULL CHECK (price_cents >= 0),
    -- Set by each write and returned by each read, so that a stale read can be proved.
    version bigint NOT NULL DEFAULT 1,
    -- Of the last queued write, so that a late flush cannot undo a newer one.
    sequence bigint NOT NULL DEFAULT 0
);

CREATE TABLE stampede.orders (
    id integer PRIMARY KEY,
    product_id integer NOT NULL,
    quantity integer NOT NULL,
    age_days numeric NOT NULL
);

-- One row: how many orders each query covers, and the version of the trending list.
CREATE TABLE stampede.tuning (
    trending_rows integer NOT NULL,
    product_rows integer NOT NULL,
    trending_version bigint NOT NULL
);

INSERT INTO stampede.tuning VALUES (0, 0, 1);

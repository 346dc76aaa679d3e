-- Every service here has this schema, reads with top.sql, and writes with price.sql.
CREATE TABLE products (id integer PRIMARY KEY, name text NOT NULL, price integer NOT NULL);
CREATE TABLE orders (id integer PRIMARY KEY, product integer NOT NULL REFERENCES products);

INSERT INTO products SELECT id, 'product ' || id, 100 * id FROM generate_series(1, 50) AS id;
-- Product 1 sells best, so a change to its price shows in the top ten.
INSERT INTO orders SELECT id, 1 + mod(id, 1 + mod(id, 50)) FROM generate_series(1, 2000) AS id;

-- For the services that also serve many keys, with product.sql. No write changes it.
CREATE TABLE catalog (id integer PRIMARY KEY, name text NOT NULL);
INSERT INTO catalog SELECT id, 'product ' || id FROM generate_series(1, 2000) AS id;

-- A view takes the table's name, so the service's own query is slow for these rows and for no others.
INSERT INTO stampede.products (id, name, price_cents)
SELECT :after + number, 'Slow product ' || number, 100 FROM generate_series(1, :count) AS number;

ALTER TABLE stampede.products RENAME TO stored_products;

CREATE VIEW stampede.products AS
SELECT * FROM stampede.stored_products
WHERE CASE WHEN id <= :after THEN true ELSE pg_sleep(:seconds) IS NOT NULL END;

INSERT INTO stampede.products (id, name, price_cents)
SELECT id, 'Product ' || id, 100 + id::bigint * 7919 % 9900
FROM generate_series(1, $1::integer) AS id
ON CONFLICT DO NOTHING

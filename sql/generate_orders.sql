-- Each row is a function of its id, so every machine gets the same data. Squaring favours low products.
INSERT INTO stampede.orders (id, product_id, quantity, age_days)
SELECT id, 1 + mixed % 1000 * (mixed % 1000) / 1000, 1 + mixed / 1000 % 5, 0.005 + mixed / 5000 % 3000 * 0.01
FROM generate_series((SELECT coalesce(max(id), 0) + 1 FROM stampede.orders), $1::integer) AS id,
    LATERAL (SELECT id * 2654435761 % 4294967291 AS mixed) AS hash

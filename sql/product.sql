/* origin:product */
-- The sum gives the lookup its cost. It is not in the answer, so a write knows the whole value.
SELECT id, name, price_cents, version
FROM stampede.products
WHERE id = $1 AND 0 <= (
    SELECT coalesce(sum(quantity * power(0.9, age_days)), 0)
    FROM stampede.orders
    WHERE id BETWEEN 1 AND (SELECT product_rows FROM stampede.tuning)
)

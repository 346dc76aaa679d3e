-- The sleep stands in for a large table, and leaves the CPU to the other processes of the example.
SELECT product, count(*) AS sold
FROM orders, (SELECT pg_sleep(%s)) AS delay
GROUP BY product
ORDER BY sold DESC, product
LIMIT 10

SELECT name, price, count(*) AS sold
FROM orders JOIN products ON products.id = orders.product
GROUP BY products.id
ORDER BY sold DESC, products.id
LIMIT 10

UPDATE products SET price = $1 WHERE id = 1

/* origin:trending */
WITH scores AS (
    SELECT product_id, sum(quantity) AS units, sum(quantity * power(0.9, age_days)) AS score
    FROM stampede.orders
    WHERE id BETWEEN 1 AND (SELECT trending_rows FROM stampede.tuning)
    GROUP BY product_id
    ORDER BY score DESC, product_id
    LIMIT 10
)
SELECT (SELECT trending_version FROM stampede.tuning),
    coalesce(json_agg(json_build_object('id', id, 'name', name, 'units', units, 'score', round(score, 2))
        ORDER BY score DESC, id), '[]')::text
FROM scores JOIN stampede.products ON id = product_id

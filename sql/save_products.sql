INSERT INTO stampede.products AS held (id, name, price_cents, version, sequence)
SELECT * FROM unnest($1::integer[], $2::text[], $3::integer[], $4::bigint[], $5::bigint[])
ON CONFLICT (id) DO UPDATE
SET name = excluded.name, price_cents = excluded.price_cents, version = excluded.version,
    sequence = greatest(held.sequence, excluded.sequence)
-- A direct write has sequence 0, and always applies.
WHERE excluded.sequence = 0 OR excluded.sequence > held.sequence

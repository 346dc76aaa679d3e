SELECT id, name FROM catalog WHERE id = $1

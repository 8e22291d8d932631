"""Related tables with ids and foreign keys, as `table(...)` names them."""

"""Loading, validating, resolving and comparing configs."""

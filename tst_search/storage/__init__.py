"""Local and object storage, atomic writes, locks and the cache."""

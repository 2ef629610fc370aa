"""Files, here and on other machines, and the cache."""

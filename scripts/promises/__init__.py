"""The tests that `scripts/test-promises` runs."""

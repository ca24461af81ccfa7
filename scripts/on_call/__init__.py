"""What `scripts/test-on-call` and `scripts/soak` put around the on-call example. Everything listens on loopback."""

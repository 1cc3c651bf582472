"""The run loop, its roles, Prometheus and health."""

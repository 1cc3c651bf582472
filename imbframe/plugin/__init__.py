"""The hooks, the registry and the conformance kit."""

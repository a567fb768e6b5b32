"""Mixed traffic under faults, for a bounded time. See docs/conformance.md."""

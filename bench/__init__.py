"""Benchmarks of Forecourt beside its peers. Run them with scripts/bench."""

"""One module for each section of the report, with a `run` that yields its tables."""

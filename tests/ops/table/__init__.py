"""The test table: one record for each function, in `records_*.py`, and the checks that every record gets."""

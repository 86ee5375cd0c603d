"""One module for each area. Each function named `measure_...` yields rows of the table."""

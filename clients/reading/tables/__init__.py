"""From the cells of a table to numbers and times, for every tabular format."""

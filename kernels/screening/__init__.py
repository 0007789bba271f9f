"""From a raw row to a sample that a model may see: values, time, conditions, and the record of past samples."""

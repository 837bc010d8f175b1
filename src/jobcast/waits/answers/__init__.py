"""From forecasts to answers about jobs and partitions."""

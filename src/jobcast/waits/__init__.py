"""When jobs will start and finish."""

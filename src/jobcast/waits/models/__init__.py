"""Models of waits and run times. `table` lists them."""

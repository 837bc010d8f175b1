"""What a particular cluster allows: where a job fits, what holds it back, and the pools that jobs compete for."""

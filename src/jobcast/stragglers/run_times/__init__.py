"""The default model of a job's run times, and the finish that follows from it."""

"""The half of the service that answers from published snapshots."""

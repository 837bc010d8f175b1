"""The half of the service that collects news, trains and publishes snapshots."""

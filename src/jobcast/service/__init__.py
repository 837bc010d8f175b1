"""The service. `background` fills the `archive` and publishes snapshots; `web` serves them through the `read_model`."""

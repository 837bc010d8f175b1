"""The service. `background` fills the `archive` and publishes bulletins; `web` serves them through the `catalog`."""

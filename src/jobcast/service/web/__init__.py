"""What the service shows over HTTP: the JSON API, the routes of Karnak, the pages and the gauges."""

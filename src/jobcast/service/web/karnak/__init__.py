"""The routes of Karnak, the retired XSEDE service, for its old clients."""

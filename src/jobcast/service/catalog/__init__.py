"""The half of the service that answers from bulletins."""

"""The version of the private routes. Both sides state theirs, and neither serves the other unless they agree."""

HEADER = "Jobcast-Protocol"
VERSION = "2"
MISMATCH = "this jobcast and the service are of different releases; upgrade the older of the two"

"""One file per version of the schema. None changes once it is released."""

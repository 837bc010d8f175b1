"""From bytes to typed columns, with an account of the rows left out."""

"""Following a live feed, and acting on its flags."""

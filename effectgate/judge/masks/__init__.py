"""Learn which times and tokens vary between clean runs, so that comparisons can allow for them."""

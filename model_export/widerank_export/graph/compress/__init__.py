"""Makes the per-candidate network smaller and faster."""

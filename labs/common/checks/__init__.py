"""What two labs or more need to check a decoder."""

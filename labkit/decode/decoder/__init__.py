"""A whole request in one graph launch."""

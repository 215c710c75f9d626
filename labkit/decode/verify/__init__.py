"""What a decoder is held to: the coherence check, and other libraries."""

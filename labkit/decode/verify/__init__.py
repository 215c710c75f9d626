"""The coherence check, which holds a decoder to a reference on real prompts."""

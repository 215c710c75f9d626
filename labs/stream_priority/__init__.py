"""The code of `stream_priority` that no other lab uses."""

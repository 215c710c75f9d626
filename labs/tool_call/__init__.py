"""The code of `tool_call` that no other lab uses."""

"""What a kernel must do before it is timed. docs/method.md lists the contracts."""

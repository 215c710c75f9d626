"""From users' files to the names of their tools."""

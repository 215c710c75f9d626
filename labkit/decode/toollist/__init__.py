"""From users' files to the names of their tools."""

from labkit.decode.toollist.json_text import documents

__all__ = ["documents"]

#: Reading a user's file changes no sample, so an edit here makes no record stale.
FINGERPRINTED = False

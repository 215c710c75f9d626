"""From users' files to the names of their tools."""

#: Reading a user's file changes no sample, so an edit here makes no record stale.
FINGERPRINTED = False

"""What tool lists, tokenizers and models share: text files, the Hub, and quoting them in messages."""

#: Reading a user's file changes no sample, so an edit here makes no record stale.
FINGERPRINTED = False

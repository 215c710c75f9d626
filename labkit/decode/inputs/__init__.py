"""What tool lists, tokenizers and models share: text files, the Hub, and quoting them in messages."""

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import read_text

__all__ = ["read_text", "shown"]

#: Reading a user's file changes no sample, so an edit here makes no record stale.
FINGERPRINTED = False

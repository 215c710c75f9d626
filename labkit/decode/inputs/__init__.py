"""What tool lists, tokenizers and models share: text files, the Hub, and quoting them in messages."""

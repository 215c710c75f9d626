"""From tools and a tokenizer to a trie."""

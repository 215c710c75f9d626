"""The code of `trie_mask` that no other lab uses."""

"""From tools and a tokenizer to a trie."""

from labkit.decode.grammar.styles import STYLES
from labkit.decode.grammar.tokenizer import Tokenizer, TokenizerUnavailable, locate
from labkit.decode.grammar.vocabulary import read_tokenizer, read_vocabulary

__all__ = ["STYLES", "Tokenizer", "TokenizerUnavailable", "locate", "read_tokenizer", "read_vocabulary"]

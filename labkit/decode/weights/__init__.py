"""How a matrix is stored on the card: its format, its blocks, and packing it."""

from labkit.decode.weights.formats import BITS_16, Format
from labkit.decode.weights.matrix import THREADS, TILE_ROWS, Matrix, slot_fragments
from labkit.decode.weights.packing import Packer, Places

__all__ = ["BITS_16", "THREADS", "TILE_ROWS", "Format", "Matrix", "Packer", "Places", "slot_fragments"]

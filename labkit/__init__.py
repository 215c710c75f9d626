"""What every GPU mechanism lab shares. Importing it needs no driver."""

import sys

from labkit.moved import EarlierNames

sys.meta_path.append(EarlierNames())

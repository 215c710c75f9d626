"""The names of the arms, as the tables and figures give them."""

ROBIN = "Robin Hood, 128 B"
LINEAR = "linear, 128 B"
SMALL = "Robin Hood, 64 B"
SMALL_LINEAR = "linear, 64 B"
COPY = "device copy"
#: Each kind of table, with the ending of its kernels' names and of its claims' ids.
KINDS = {ROBIN: "robin_hood_128", LINEAR: "linear_128", SMALL: "robin_hood_64", SMALL_LINEAR: "linear_64"}

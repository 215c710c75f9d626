"""The names of the timers, as the tables and figures give them."""

EVENTS = "events"
HELD = "held stream"
GRAPH = "graph of many launches"
STAMPS = "device timestamps"
HOST = "host clock"

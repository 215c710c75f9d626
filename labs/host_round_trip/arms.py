"""The names of the arms of `host_round_trip`."""

ON_CARD = "nothing leaves the card"
RELAUNCH = "synchronise and relaunch"
HOST_NODE = "host node"
STREAM_WAIT = "stream wait"
DOORBELL = "doorbell"
#: The arms that make a round trip.
TRIPS = (RELAUNCH, HOST_NODE, STREAM_WAIT, DOORBELL)

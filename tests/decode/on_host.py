"""Decoders with an engine of the test's own, such as a loop on the host, which the sanitizer can follow."""

from labkit.decode import Decoder
from labkit.decode.engine import Chain
from labkit.decode.request import Engine
from labkit.gpu.graphs import launch_with


def on_host(chain, programmatic=True):
    programmatic = programmatic and int(chain.gpu.device.arch) >= 90

    def run():
        launches = chain.choice.one_pass()
        chain.choice.begin()
        for _ in range(chain.unread + chain.cap):
            for launch in launches:
                launch_with(launch, programmatic=programmatic)
            chain.gpu.sync()
            if chain.has_ended():
                return

    return Engine(chain, run)


def looped(gpu, model, loop=on_host, context=None, **options):
    """A decoder whose chain runs in `loop`."""
    chain = Chain(gpu, model, context or model.config.positions, **options)
    return Decoder(gpu, model, engine=loop(chain))

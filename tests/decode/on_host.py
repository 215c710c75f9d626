"""The chain's kernels in a loop on the host, where the sanitizer can follow them."""

from labkit.decode.mailbox import STATUS_SHIFT
from labkit.gpu.graphs import launch_with


def on_host(chain, programmatic=True):
    programmatic = programmatic and int(chain.gpu.device.arch) >= 90

    def run():
        launches = chain.steering.one_pass()
        chain.steering.begin()
        for _ in range(chain.unread + chain.cap):
            for launch in launches:
                launch_with(launch, programmatic=programmatic)
            chain.gpu.sync()
            if (chain.outbox.host[: chain.cap] >> STATUS_SHIFT).any():
                return

    return run

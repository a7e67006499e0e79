import struct

from app.core.events import Events
from app.store.feed import Feed
from tests.support.tools import run


def test_a_beat_that_races_with_the_servers_goodbye_is_an_outage_and_no_crash(deployment):
    async def beat_after_goodbye():
        feed = Feed(deployment.control, Events())
        await feed.beat()
        lost = feed._connection
        goodbye = b"SFATAL\0C57P01\0Mterminating connection\0\0"
        lost._protocol.data_received(b"E" + struct.pack("!i", len(goodbye) + 4) + goodbye)
        await feed.beat()
        await feed.beat()
        has_reconnected = feed._connection not in {None, lost}
        feed.close()
        return has_reconnected

    assert run(beat_after_goodbye())

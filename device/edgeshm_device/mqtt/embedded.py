"""An MQTT 3.1.1 broker inside this process, for a first look and for tests. It keeps nothing on disk."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def embedded_broker(port: int | None = None) -> Iterator[str]:
    """Yields the broker's address, for `broker` in site.toml. It listens on loopback only."""
    from amqtt.broker import Broker

    # amqtt logs a traceback whenever a client leaves abruptly or first tries MQTT 5.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    bind = f"127.0.0.1:{port or free_port()}"

    async def start() -> Broker:
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        broker = Broker({"listeners": {"default": {"type": "tcp", "bind": bind}}, "plugins": plugins})
        await broker.start()
        return broker

    async def stop(broker: Broker) -> None:
        await asyncio.wait([asyncio.create_task(broker.shutdown())], timeout=2)
        leftovers = asyncio.all_tasks() - {asyncio.current_task()}
        for task in leftovers:
            task.cancel()
        if leftovers:
            await asyncio.wait(leftovers, timeout=2)

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    thread = Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
        try:
            yield f"mqtt://{bind}"
        finally:
            asyncio.run_coroutine_threadsafe(stop(broker), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

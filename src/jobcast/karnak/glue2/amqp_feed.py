"""GLUE2 from RabbitMQ. Each system has a durable queue, and a message is acknowledged only once it is stored."""

import asyncio
import logging
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import partial

import aio_pika
from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, ChannelNotFoundEntity

from jobcast.core.errors import InputError, UnavailableError
from jobcast.karnak.glue2.activities import Activities
from jobcast.karnak.glue2.archive import Message, SetAside, archive_messages, read_message
from jobcast.service.background.feeds import Feed
from jobcast.service.settings import Broker

BINDINGS = {"glue2.computing_activities": "{}", "glue2.computing_activity": "*.*.#.{}", "glue2.compute": "{}"}
MAX_MESSAGE_BYTES = 128 * 1024**2
_UNUSED_BYTES = 1024**3
_UNACKNOWLEDGED = 32
_PATIENCE_S = 15

log = logging.getLogger(__name__)


class AmqpFeed(Feed):
    def collect(self) -> None:
        """On any failure the connection is dropped, and the broker delivers again what was not acknowledged."""
        broker = self.settings.amqp
        assert broker is not None
        try:
            asyncio.run(self._listen(broker))
        except (AMQPError, ChannelInvalidStateError, OSError, asyncio.CancelledError) as error:
            raise UnavailableError(f"cannot use the broker {broker.host}: {error or type(error).__name__}") from None

    async def _listen(self, broker: Broker) -> None:
        async with await _connect(broker) as connection:
            channel = await connection.channel()
            await channel.set_qos(prefetch_count=_UNACKNOWLEDGED)
            queue = await channel.declare_queue(f"{broker.queue_prefix}.{self.system}", durable=True)
            await self._bind(connection, queue.name)
            inbox: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
            tag = await queue.consume(inbox.put)
            consumers = (await channel.get_underlay_channel()).consumers  # type: ignore[attr-defined]
            log.info("listening to the broker", extra={"system": self.system, "queue": queue.name})
            set_aside = partial(_set_aside, asyncio.get_running_loop(), connection, f"{queue.name}:unused")
            while not self.stop.is_set():
                if channel.is_closed or tag not in consumers:
                    raise ConnectionError("it has closed the connection or deleted the queue")
                try:
                    batch = [await asyncio.wait_for(inbox.get(), 0.5)]
                except TimeoutError:
                    continue
                batch += [inbox.get_nowait() for _ in range(inbox.qsize())]
                await asyncio.to_thread(self._archive, batch, set_aside)
                await batch[-1].ack(multiple=True)

    async def _bind(self, connection: AbstractConnection, queue: str) -> None:
        """The exchanges are the publisher's, and not every broker has all three."""
        missing = []
        for exchange, key in BINDINGS.items():
            try:
                async with connection.channel() as channel:
                    await (await channel.get_queue(queue)).bind(exchange, key.format(self.system))
            except ChannelNotFoundEntity:
                missing.append(exchange)
        if len(missing) == len(BINDINGS):
            raise ConnectionError(f"it has none of the exchanges {', '.join(BINDINGS)}")
        if missing:
            log.warning("the broker lacks exchanges", extra={"system": self.system, "cause": ", ".join(missing)})

    def _archive(self, batch: Sequence[AbstractIncomingMessage], set_aside: SetAside) -> None:
        read: list[tuple[Message, bytes]] = []
        for delivery in batch:
            try:
                if len(delivery.body) > MAX_MESSAGE_BYTES:
                    raise InputError("GLUE2 message", f"it is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
                message = read_message(self.system, delivery.body, time.time())
            except InputError as error:
                set_aside([delivery.body], error.cause)
                continue
            if not self._is_anothers(delivery.routing_key or "", message):
                read.append((message, delivery.body))
        if read and (bad := archive_messages(self.store, self.system, [message for message, _ in read], set_aside)):
            set_aside([body for message, body in read if message in bad], "it cannot be stored")

    def _is_anothers(self, routing_key: str, message: Message) -> bool:
        """An event's key is JOB.USER.SYSTEM, and all three may hold dots, so `oak.org` also hears `gpu.oak.org`."""
        if not isinstance(message, Activities) or message.is_snapshot:
            return False
        named = message.observations[0].system
        return len(named) > len(self.system) and routing_key.endswith(f".{named}")


def _set_aside(
    loop: asyncio.AbstractEventLoop, connection: AbstractConnection, queue: str, bodies: list[bytes], cause: str
) -> None:
    """From the thread that archives. It returns once the broker has confirmed them."""

    async def publish() -> None:
        async with connection.channel() as channel:
            await channel.declare_queue(queue, durable=True, arguments={"x-max-length-bytes": _UNUSED_BYTES})
            for body in bodies:
                message = aio_pika.Message(
                    body, headers={"cause": cause}, delivery_mode=aio_pika.DeliveryMode.PERSISTENT
                )
                await channel.default_exchange.publish(message, queue)

    facts = {"queue": queue, "messages": len(bodies), "cause": cause}
    try:
        asyncio.run_coroutine_threadsafe(asyncio.wait_for(publish(), 4 * _PATIENCE_S), loop).result()
    except (AMQPError, RuntimeError, OSError, CancelledError) as error:
        raise UnavailableError(f"cannot keep an unusable message in the broker's queue {queue}: {error!r}") from None
    log.warning("unusable messages were set aside on the broker", extra=facts)


async def _connect(broker: Broker) -> AbstractConnection:
    context = None
    if broker.tls:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.certificate_file:
            context.load_cert_chain(broker.certificate_file)
    return await aio_pika.connect(
        host=broker.host,
        port=broker.port or (5671 if broker.tls else 5672),
        login=broker.user,
        password=broker.password.get_secret_value(),
        virtualhost=broker.vhost,
        ssl=broker.tls,
        ssl_context=context,
        timeout=_PATIENCE_S,
    )

"""A real RabbitMQ on loopback that speaks only TLS, with a login and the three GLUE2 exchanges."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import aio_pika

from jobcast.karnak.glue2.amqp_feed import BINDINGS
from tests.support.slurm_cluster import wait_until

# The script on the path would change to the system's own user and folders.
_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


def can_start():
    return _SERVER.exists() and all(map(shutil.which, ("epmd", "openssl")))


class RabbitMq:
    """Runs for the length of a `with` block."""

    def __enter__(self):
        with ExitStack() as undo:
            self.folder = folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="rabbitmq-", dir="/tmp")))
            with ExitStack() as held:
                probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
                self.port, names_port, cluster_port = (probe.getsockname()[1] for probe in probes)
            self.password, self.ca_file = secrets.token_hex(8) + "x", folder / "cert.pem"
            request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
            files = ("-keyout", folder / "key.pem", "-out", self.ca_file)
            subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
            settings = {
                "listeners.tcp": "none",
                "listeners.ssl.default": f"127.0.0.1:{self.port}",
                "ssl_options.certfile": self.ca_file,
                "ssl_options.keyfile": folder / "key.pem",
                "distribution.listener.interface": "127.0.0.1",
                "default_vhost": "infopub",
                "default_user": "jobcast",
                "default_pass": self.password,
            }
            (folder / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
            self._environment = {
                "PATH": os.environ["PATH"],
                "HOME": str(folder),
                "LANG": "C.UTF-8",
                "ERL_EPMD_PORT": str(names_port),
                "ERL_EPMD_ADDRESS": "127.0.0.1",
                "RABBITMQ_NODENAME": "test@localhost",
                "RABBITMQ_DIST_PORT": str(cluster_port),
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
                "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
                "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
                "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
                "RABBITMQ_MNESIA_BASE": str(folder / "data"),
                "RABBITMQ_LOG_BASE": str(folder / "logs"),
            }
            names = undo.enter_context(subprocess.Popen(["epmd"], env=self._environment))
            undo.callback(names.terminate)
            undo.callback(self.stop)
            self.start()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *failure):
        self._undo.close()

    def settings(self):
        """The service's [amqp] section."""
        login = f'user = "jobcast"\npassword = "{self.password}"'
        return f'[amqp]\nhost = "127.0.0.1"\nport = {self.port}\n{login}\nca_file = "{self.ca_file}"\n'

    def start(self):
        log = self.folder / "output"
        with log.open("w") as output:
            options = {"env": self._environment, "cwd": self.folder, "start_new_session": True}
            self._server = subprocess.Popen(
                [_SERVER], stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )

        def is_up():
            assert self._server.poll() is None, log.read_text()
            return "completed with" in log.read_text()

        wait_until(is_up, "RabbitMQ to start", 240)

        async def declare(channel):
            for name in BINDINGS:
                await channel.declare_exchange(name, "topic", durable=True)

        self._with_channel(declare)

    def stop(self):
        self._server.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()

    def publish(self, messages):
        """Each is an exchange, a routing key and a body. They are on the broker's disk when this returns."""

        async def send(channel):
            for exchange, key, body in messages:
                message = aio_pika.Message(body, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
                await (await channel.get_exchange(exchange, ensure=False)).publish(message, key)

        self._with_channel(send)

    def undelivered(self, queue):
        async def count(channel):
            return (await channel.declare_queue(queue, passive=True)).declaration_result.message_count

        return self._with_channel(count)

    def _with_channel(self, work):
        async def run():
            url = f"amqps://jobcast:{self.password}@127.0.0.1:{self.port}/infopub"
            context = ssl.create_default_context(cafile=self.ca_file)
            async with await aio_pika.connect(url, ssl_context=context) as connection:
                return await work(await connection.channel())

        return asyncio.run(run())

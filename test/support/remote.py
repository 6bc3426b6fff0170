"""A second server with no extension, reached as an ordinary role with a password."""

import socket
import threading
from contextlib import suppress

from .cluster import Cluster

PASSWORD = "secret of app"


class Remote(Cluster):
    def __init__(self, **settings):
        super().__init__(listen_addresses="127.0.0.1", **settings)
        (self.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all app 127.0.0.1/32 scram-sha-256\n")

    def __enter__(self):
        super().__enter__()
        self.connect()(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
        return self

    def link(self, db, port=None, role="postgres", server="remote",
             options=", batch_size '1000', connect_timeout '2'"):
        """Gives db a server, and returns the role's connection to a new database there."""
        name = f"{db.name}_{server}"
        with self.connect() as admin:
            admin(f"CREATE DATABASE {name} OWNER app")
        db(f"""CREATE EXTENSION IF NOT EXISTS postgres_fdw;
               CREATE SERVER {server} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                   host '127.0.0.1', port '{port or self.port}', dbname '{name}'{options});
               GRANT USAGE ON FOREIGN SERVER {server} TO {role};
               CREATE USER MAPPING FOR {role} SERVER {server}
                   OPTIONS (user 'app', password '{PASSWORD}')""")
        return self.connect(name, "app")


class Wire:
    """A proxy. Once armed, it calls a function before it passes on each message to the server.

    The function gets the message and both sockets, and returns False to end the relay.
    """

    def __init__(self, port):
        self.upstream, self.on_message = port, None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.sockets = [self.listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.cut(*self.sockets)

    @staticmethod
    def cut(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", self.upstream))
                except OSError:
                    self.cut(client)
                    continue
                self.sockets += [client, server]
                for relay in (self._forward, self._answer):
                    threading.Thread(target=relay, args=(client, server), daemon=True).start()

    def _forward(self, client, server):
        with suppress(OSError):
            while message := client.recv(1 << 20):
                if self.on_message and self.on_message(message, client, server) is False:
                    return
                server.sendall(message)
        self.cut(server)

    def _answer(self, client, server):
        with suppress(OSError):
            while message := server.recv(1 << 20):
                client.sendall(message)
        self.cut(client)

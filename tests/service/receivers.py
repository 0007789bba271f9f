"""The receiving end of a webhook."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + "c2VjcmV0" * 4


class Receiver:
    """On loopback. It deals with its requests as `moods` says, one each, and takes all after that."""

    def __init__(self, *moods):
        self.moods, self.taken, self.port, self.paths = list(moods), [], 0, set()

    def start(self):
        receiver, self._stopped = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                receiver.paths.add(self.path)
                mood = receiver.moods.pop(0) if receiver.moods else 204
                if mood == "hang":
                    receiver._stopped.wait()
                    return
                if mood == 204:
                    receiver.taken.append((body, dict(self.headers)))
                self.send_response(mood)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook?key=hush"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self, *_):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    __enter__, __exit__ = start, stop

    def events(self, session, secret):
        """Verified, and without repeats."""
        messages = {headers["webhook-id"]: Webhook(secret).verify(body, headers) for body, headers in list(self.taken)}
        found = [message["data"] for message in messages.values() if message["data"]["session"] == session]
        return [(event["index"], event["kind"], event["sample"]) for event in found]

"""Stands between the program and a server on loopback, and harms chosen requests."""

import http.client
import http.server
import threading
import time
from contextlib import contextmanager


@contextmanager
def faulty_proxy(port, choose):
    """Gives its own port. `choose(method, path)` returns None, or what befalls the request:
    "fail" with status 500, "drop" before the server has it, "lose" the answer, or "delay".
    """
    turn = threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with turn:
                fault = choose(self.command, self.path)
            if fault == "fail":
                self.send_error(500)
            if fault in ("fail", "drop"):
                return
            time.sleep(0.05 if fault == "delay" else 0)
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            content = answer.read()
            connection.close()
            if fault != "lose":
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *arguments):
            pass

    class Proxy(http.server.ThreadingHTTPServer):
        request_queue_size = 64
        daemon_threads = False  # So that no request reaches the server after the block.

        def handle_error(self, *arguments):
            pass  # The program may have been killed in the middle of a request.

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()

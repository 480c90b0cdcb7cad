"""A small stand-in for a server of the completions API, on the loopback address. One token is one word."""

import json
import math
import re
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import openai

END = ""
UNLIKELY = 1e-4


class Server(ThreadingHTTPServer):
    """`model` goes from a text to the probabilities of the next words, among which `END` stops the answer.

    Each request takes the next of `faults`: a status, "slow", None, or a function that edits the reply's logprobs.
    """

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = model
        self.faults = deque()
        self.lasting_fault = None
        self.delay = 0
        self.answered = []
        self.n_busy = self.most_busy = 0
        self.lock = threading.Lock()

    def complete(self, prompt, max_tokens, temperature=1, seed=0, echo=False, **_):
        rng = np.random.default_rng(seed)
        tokens = re.findall(r"\s*\S+", prompt)
        n_prompt = len(tokens)
        while len(tokens) < n_prompt + max_tokens:
            words, chances = zip(*self.model("".join(tokens)).items(), strict=True)
            word = words[rng.choice(len(words), p=chances) if temperature else np.argmax(chances)]
            if word == END:
                break
            tokens.append(" " + word)
        choice = {"text": "".join(tokens[0 if echo else n_prompt :]), "index": 0, "finish_reason": "stop"}
        if echo:
            after = [self.model("".join(tokens[:place])) for place in range(1, len(tokens))]
            values = [math.log(one.get(token.strip(), UNLIKELY)) for one, token in zip(after, tokens[1:], strict=True)]
            tops = [{max(one, key=one.get): math.log(max(one.values()))} for one in after]
            choice["logprobs"] = {"tokens": tokens, "token_logprobs": [None, *values], "top_logprobs": [None, *tops]}
        usage = {"prompt_tokens": n_prompt, "completion_tokens": len(tokens) - n_prompt}
        return {"choices": [choice], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            fault = server.faults.popleft() if server.faults else server.lasting_fault
            server.n_busy += 1
            server.most_busy = max(server.most_busy, server.n_busy)
        time.sleep(server.delay)
        with server.lock:
            server.n_busy -= 1
            if isinstance(fault, int):
                return self.reply(fault, {"error": {"message": "not now"}})
            reply = server.complete(**request)
            server.answered.append(request)
        if fault == "slow":
            self.rfile.read(1)  # Until the client gives up.
            return None
        if fault and request.get("echo"):
            reply["choices"][0]["logprobs"] = fault(reply["choices"][0]["logprobs"])
        return self.reply(200, reply)

    def reply(self, status, body):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(model):
    """The server, and a client of it."""
    with Server(model) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with openai.OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="unused") as client:
                yield server, client
        finally:
            server.shutdown()

"""A chat model with random weights, small enough to convert and load in an instant, and a Hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import numpy as np

TEMPLATE = "{% for message in messages %}<s>{{ message.content }}{% endfor %}<s>"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
WIDTH, HEADS = 64, 4


def tiny_files(seed=0, template=TEMPLATE, config=None, tokenizer=None, scaled=None):
    """A model's files by name. `scaled` multiplies the tensors whose names hold each of its keys."""
    tokens = [*gguf.vocab.bytes_to_unicode().values(), "ĊĊ"]
    size = len(tokens) + 1
    shape = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 1}
    rest = {"model_type": "llama", "vocab_size": size, "max_position_embeddings": 8192, "rms_norm_eps": 1e-9}
    described = {
        "config.json": shape | rest | (config or {}),
        "tokenizer.json": {
            "model": {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": ["Ċ Ċ"]},
            "added_tokens": [{"id": len(tokens), "content": "<s>", "special": True}],
            "pre_tokenizer": BYTE_LEVEL,
            **(tokenizer or {}),
        },
        "tokenizer_config.json": {"chat_template": template, "bos_token": "<s>", "eos_token": "<s>"},
    }
    files = {name: json.dumps(content).encode() for name, content in described.items()}
    return files | {"model.safetensors": _safetensors(_tensors(seed, size), scaled or {})}


def _tensors(seed, size):
    random = np.random.default_rng(seed)
    square = [f"self_attn.{part}_proj" for part in "qkvo"] + [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    tensors = {f"layers.0.{name}": random.normal(0, 0.15, (WIDTH, WIDTH)) for name in square}
    return tensors | dict.fromkeys(norms, np.ones(WIDTH)) | {"embed_tokens": random.normal(0, 0.15, (size, WIDTH))}


def _safetensors(tensors, scaled):
    header, data = {}, b""
    for name, values in tensors.items():
        factor = next((factor for part, factor in scaled.items() if part in name), 1)
        start, data = len(data), data + (values * factor).astype("<f4").tobytes()
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


class Hub(ThreadingHTTPServer):
    """The three routes of the Hub that a download uses."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Routes)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.branches = {}, {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def commit(self, repository, files, branch="main"):
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.files[commit], self.branches[repository, branch] = files, commit
        return commit


class _Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        route = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/?]+)/?([^?]*)", self.path)
        repository, kind, revision, file = route.groups() if route else [None] * 4
        commit = self.server.branches.get((repository, revision), revision)
        if (files := self.server.files.get(commit)) is None:
            return self._send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        hashes = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if kind == "resolve":
            return self._send(200, files[file], {"X-Repo-Commit": commit, "ETag": hashes[file]})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": hashes[name]} for name in files]
        return self._send(200, json.dumps(tree if kind == "tree" else {"id": repository, "sha": commit}).encode(), {})

    do_HEAD = do_GET

    def _send(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass

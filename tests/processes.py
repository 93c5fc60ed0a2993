"""Real processes that start at once, since each is forked from one that has done the imports."""

import multiprocessing
import os
import subprocess
import sys
import threading

from tqdm import tqdm

IMPORTS = [
    *(f"llmgames.{name}" for name in ("playing.runner", "models.server", "reports.run")),
    "langchain_openai",
    "IPython.core.interactiveshell",
]


def start(program, *arguments, fresh=False):
    """As subprocess.Popen of `python -c`, with its output in pipes. A `fresh` one has imported nothing."""
    arguments = list(map(str, arguments))
    if fresh or sys.platform != "linux":  # forking is unsafe on macOS
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", program, *arguments], text=True, **pipes)
    return _Forked(program, arguments)


class _Forked:
    def __init__(self, program, arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(IMPORTS)
        ours, theirs = zip(context.Pipe(duplex=False), context.Pipe(duplex=False), strict=True)
        self._process = context.Process(target=_run, args=(program, arguments, dict(os.environ), theirs), daemon=True)
        self._process.start()
        self.stdout, self.stderr = (os.fdopen(os.dup(pipe.fileno())) for pipe in ours)
        for pipe in ours + theirs:
            pipe.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:  # after that, its id may be another's
            os.kill(self._process.pid, number)

    def kill(self):
        self.send_signal(9)

    def communicate(self, timeout=None):
        """Its output must fit in the pipes."""
        self._process.join(timeout)
        assert self.returncode is not None, f"It ran for more than {timeout} s."
        return self.stdout.read(), self.stderr.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.join()
        self.stdout.close()
        self.stderr.close()


def _run(program, arguments, environment, pipes):
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore here, which a kill would leak
    sys.argv = ["-c", *arguments]
    exec(program, {"__name__": "__main__"})

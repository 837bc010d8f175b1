"""Running `jobcast watch` beside a test, and reading what it says as it says it."""

import json
import signal
import subprocess
import sys
import threading

from tests.support.slurm_cluster import wait_until


class Watching:
    def __init__(self, *arguments, **options):
        command = [sys.executable, "-m", "jobcast", "watch", *map(str, arguments)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options)
        self.output, self.remarks = [], []
        self._readers = [
            threading.Thread(target=lambda lines=lines, stream=stream: lines.extend(stream), daemon=True)
            for lines, stream in ((self.output, self.process.stdout), (self.remarks, self.process.stderr))
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.wait()

    @property
    def flags(self):
        return [json.loads(line) for line in self.output]

    def write(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def wait_for(self, words, patience_s=90):
        def line():
            has_ended = self.process.poll() is not None and not any(each.is_alive() for each in self._readers)
            found = next((line for line in (*self.output, *self.remarks) if words in line), None)
            assert found or not has_ended, f"it ended without {words!r}: {self.output} {self.remarks}"
            return found

        return wait_until(line, repr(words), patience_s)

    def end(self, stop: signal.Signals | None = None, patience_s=90):
        if stop:
            self.process.send_signal(stop)
        status = self.process.wait(patience_s)
        for reader in self._readers:
            reader.join()
        assert "Traceback" not in "".join(self.remarks)
        return status

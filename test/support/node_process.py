"""A real node's process, which lives for one with block."""

import shutil

from support.cluster import server_directory


class NodeProcess:
    """A subclass has start(), which sets self.process and waits until the node answers."""

    def __init__(self):
        self.home = server_directory()
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.process:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.home, ignore_errors=True)

"""Linux's inotify, which reports each step of a write as it is taken."""

import ctypes
import os
import select
import struct

_MODIFY, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x80, 0x100, 0x200
_HEADER = struct.Struct("iIII")


class FileChanges:
    def __init__(self, folders):
        libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor, self._folders = libc.inotify_init1(os.O_CLOEXEC), {}
        for folder in folders:
            kinds = _MODIFY | _MOVED_TO | _CREATE | _DELETE
            watch = libc.inotify_add_watch(self._descriptor, bytes(folder), kinds)
            assert watch >= 0, os.strerror(ctypes.get_errno())
            self._folders[watch] = folder

    def read(self, timeout):
        """Return the path of each change since the last call, waiting for one if there is none."""
        paths = []
        while select.select([self._descriptor], [], [], 0 if paths else timeout)[0]:
            data, place = os.read(self._descriptor, 1 << 16), 0
            while place < len(data):
                watch, _, _, size = _HEADER.unpack_from(data, place)
                place += _HEADER.size + size
                if watch in self._folders:
                    name = data[place - size : place].rstrip(b"\0")
                    paths.append(self._folders[watch] / os.fsdecode(name))
        return paths

    def close(self):
        os.close(self._descriptor)

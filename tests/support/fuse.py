"""A small FUSE file system over a real folder, which fails as network file systems do.

    python fuse.py MODE MOUNTPOINT [FOLDER]

dead   takes every request and answers none, so that a caller outlasts even SIGKILL
late   hides the files of other writers for a second and a half, as a client's cache does
ERRNO  such as EDQUOT: takes a write, and fails on fsync as NFS does
"""

import ctypes
import errno
import os
import struct
import sys
import time

LOOKUP, FORGET, GETATTR, UNLINK, OPEN, READ, WRITE, STATFS, RELEASE, FSYNC = 1, 2, 3, 10, 14, 15, 16, 17, 18, 20
INIT, OPENDIR, READDIR, RELEASEDIR, CREATE, INTERRUPT, BATCH_FORGET = 26, 27, 28, 29, 35, 36, 42
OPENED = struct.pack("QII", 0, 0, 0)


class Server:
    def __init__(self, mode, folder):
        self.mode, self.paths, self.own = mode, [None, folder], set()

    def attributes(self, inode):
        found = os.stat(self.paths[inode])
        return struct.pack("6Q10I", inode, found.st_size, *[0] * 7, found.st_mode, 1, *[0] * 5)

    def entry(self, path):
        if path not in self.paths:
            self.paths.append(path)
        inode = self.paths.index(path)
        return struct.pack("4Q2I", inode, *[0] * 5) + self.attributes(inode)

    def child(self, name):
        return os.path.join(self.paths[1], name.partition(b"\0")[0].decode())

    def answer(self, operation, inode, body):
        if operation == INIT:
            return struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096)
        if operation == LOOKUP:
            path = self.child(body)
            if self.mode == "late" and path not in self.own and time.time() - os.stat(path).st_mtime < 1.5:
                raise OSError(errno.ENOENT, "")
            return self.entry(path)
        if operation == CREATE:
            self.own.add(path := self.child(body[16:]))
            open(path, "x").close()
            return self.entry(path) + OPENED
        if operation == UNLINK:
            os.unlink(self.child(body))
            return b""
        if operation == FSYNC and self.mode.startswith("E"):
            raise OSError(getattr(errno, self.mode), "")
        replies = {
            GETATTR: lambda: struct.pack("Q2I", 0, 0, 0) + self.attributes(inode),
            WRITE: lambda: body[16:20] + bytes(4),
            STATFS: lambda: struct.pack("5Q10I", *[1 << 20] * 5, 4096, 255, 4096, *[0] * 7),
            **dict.fromkeys((OPEN, OPENDIR), lambda: OPENED),
            **dict.fromkeys((READ, READDIR, RELEASE, RELEASEDIR, FSYNC), bytes),
        }
        if operation not in replies:
            raise OSError(errno.ENOSYS, "")
        return replies[operation]()

    def serve(self, device):
        while request := os.read(device, 1 << 20):
            _, operation, number, inode = struct.unpack_from("IIQQ", request)
            if operation in (FORGET, BATCH_FORGET, INTERRUPT) or (self.mode == "dead" and operation != INIT):
                continue
            try:
                error, reply = 0, self.answer(operation, inode, request[40:])
            except OSError as failure:
                error, reply = -failure.errno, b""
            os.write(device, struct.pack("IiQ", 16 + len(reply), error, number) + reply)


def main(mode, mountpoint, folder=""):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"filer:/data", mountpoint.encode(), b"fuse", 0, options) == 0
    if not os.fork():
        os.setsid()
        os.closerange(0, 3)
        Server(mode, folder).serve(device)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A FUSE file system that stands in for volumes which no package here offers. Usage: BACKING MOUNT LACKS...

It passes every call on to a folder, except those that it is told to lack. `KINDS` in mounts.py says which volume lacks
which.
"""

import errno
import os
import sys
from pathlib import Path

import mfusepy


class LesserVolume(mfusepy.Operations):
    use_ns = True

    def __init__(self, backing, lacks):
        self.backing, self.lacks, self.written = backing, lacks, {}

    def at(self, path, *needs):
        for need in self.lacks.intersection(needs):
            raise mfusepy.FuseOSError(errno.ENOSYS if need.startswith("rename") else errno.EPERM)
        return self.backing / path.lstrip("/")

    def getattr(self, path, fh=None):
        found = os.fstat(fh) if path is None else self.at(path).lstat()
        times = {f"st_{name}": getattr(found, f"st_{name}_ns") for name in ("atime", "mtime", "ctime")}
        return {name: getattr(found, name) for name in ("st_mode", "st_size", "st_nlink", "st_uid", "st_gid")} | times

    def readdir(self, path, fh):
        return [".", "..", *(each.name for each in self.at(path).iterdir())]

    def mkdir(self, path, mode):
        self.at(path, "write").mkdir()

    def create(self, path, mode, fi=None):
        self.written[fh := os.open(self.at(path, "write"), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)] = 0
        return fh

    def open(self, path, flags):
        writes = flags & os.O_ACCMODE != os.O_RDONLY
        self.written[fh := os.open(self.at(path, *["write", "overwrite"] * writes), flags)] = 0
        return fh

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        if "seek" in self.lacks and offset != self.written[fh]:
            raise mfusepy.FuseOSError(errno.EINVAL)
        self.written[fh] = offset + len(data)
        return os.pwrite(fh, data, offset)

    def fsync(self, path, datasync, fh):
        self.written[fh] = None  # without seeking, that ends the file

    def release(self, path, fh):
        os.close(fh)

    def truncate(self, path, length, fh=None):
        os.truncate(self.at(path, "seek"), length)

    def unlink(self, path):
        self.at(path, "delete").unlink()
        for folder in self.at(path).parents if "empty-folders" in self.lacks else ():
            if folder == self.backing or any(folder.iterdir()):
                break
            folder.rmdir()

    def rmdir(self, path):
        self.at(path, "delete").rmdir()

    def rename(self, old, new):
        self.at(old, "rename", *["rename-folder"] * self.at(old).is_dir()).replace(self.at(new))

    def chmod(self, path, mode):
        self.at(path, "chmod").chmod(mode)

    def utimens(self, path, times=None):
        os.utime(self.at(path, "chmod"), ns=times)


if __name__ == "__main__":
    backing, mount, *lacks = sys.argv[1:]
    volume = LesserVolume(Path(backing), set(lacks))
    mfusepy.FUSE(volume, mount, foreground=True, nothreads=True, hard_remove=True, entry_timeout=0, attr_timeout=0)

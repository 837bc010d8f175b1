"""What SQLite may rely on, given the file system that holds its file."""

import re
from dataclasses import dataclass
from pathlib import Path

_LOCAL_KINDS = frozenset({"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"})
_MOUNT_TABLE = Path("/proc/self/mounts")


@dataclass(frozen=True)
class Mount:
    kind: str = "unknown"
    options: frozenset[str] = frozenset()

    @property
    def is_local(self) -> bool:
        """SQLite's write-ahead log needs shared memory, which no network file system gives."""
        return self.kind in _LOCAL_KINDS

    @property
    def locks_out_other_hosts(self) -> bool:
        """Some mounts grant a lock without asking the server, so that two hosts can hold it at once."""
        if self.kind in ("nfs", "nfs4"):
            return not self.options & {"nolock", "local_lock=all", "local_lock=posix"}
        if self.kind == "lustre":
            return "flock" in self.options
        return self.is_local or self.kind in ("gpfs", "ceph")


def mount_of(path: Path) -> Mount:
    try:
        return find_mount(path.resolve(), _MOUNT_TABLE.read_text(errors="surrogateescape"))
    except OSError:
        return Mount()


def find_mount(path: Path, mount_table: str) -> Mount:
    """The innermost mount that holds the path and, of several at one place, the last."""
    found, depth = Mount(), 0
    for fields in map(str.split, mount_table.splitlines()):
        if len(fields) >= 4:
            place = Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[1]))
            if len(place.parts) >= depth and path.is_relative_to(place):
                found, depth = Mount(fields[2], frozenset(fields[3].split(","))), len(place.parts)
    return found

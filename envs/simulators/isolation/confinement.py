"""Having Linux keep the child process from changing anything outside itself.

A fork inherits open files and shared memory, which are replaced by private ones. Landlock then refuses to
write any file outside our cache, and a seccomp filter covers the calls that Landlock does not see.
"""

import ctypes
import errno
import mmap
import os
import platform
import socket
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MOST_COPIED_BYTES = 2**24  # Of a file or a region of shared memory. A larger one becomes read-only.
MAP_FIXED = 0x10
MFD_CLOEXEC = 1
SET_NO_NEW_PRIVILEGES, SET_SECCOMP = 38, 22  # Options of prctl.

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # Landlock's system calls.
WRITE_FILE = 1 << 1
# By version of Landlock, its rights to write, remove, make, move and truncate.
WRITING_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}
WRITABLE_DEVICES = ("null", "nvidia*", "dri", "kfd")  # Computing on a GPU writes to its device.


class Rights(NamedTuple):
    """What a child process may do.

    Attributes:
        folder: The only one that it writes to, which holds compiled kernels and its temporary files.
        may_call_out: Whether it may use the network and start programs, as an outside simulator needs.
        is_confined: False once it has started a program, which must be able to write its own files.
    """

    folder: str
    may_call_out: bool = False
    is_confined: bool = True


class SystemCalls(NamedTuple):
    """The numbers of some system calls on one kind of processor.

    Attributes:
        architecture: The kernel's own number for the processor.
        metadata: Those that change a file's mode, owner, times or extended attributes.
        sending: connect, sendmsg, sendmmsg and io_uring_setup.
    """

    architecture: int
    metadata: tuple[int, ...]
    sending: tuple[int, ...]
    sendto: int


SYSTEM_CALLS = {
    "x86_64": SystemCalls(
        architecture=0xC000003E,
        metadata=(90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452),
        sending=(42, 46, 307, 425),
        sendto=44,
    ),
    "aarch64": SystemCalls(
        architecture=0xC00000B7,
        metadata=(5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 88, 452),
        sending=(203, 211, 269, 425),
        sendto=206,
    ),
}


def detach_from_parent(kept: set[int]) -> None:
    """In a fork, replace all shared memory and every descriptor but those `kept`."""
    # Memory comes first, since reading it may need a file that is open.
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, permissions, _, _, _, *name = line.split(maxsplit=5)
        if permissions[1] == "w" and permissions[3] == "s" and _is_ordinary_memory("".join(name)):
            start, stop = (int(address, 16) for address in span.split("-"))
            _make_private(start, stop - start)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept - {null}:
        if not os.path.lexists(f"/proc/self/fd/{descriptor}"):
            continue  # The listing's own.
        own = None
        if descriptor > 2:
            with suppress(OSError):
                own = _reopened(descriptor)
        os.dup2(null if own is None else own, descriptor, inheritable=descriptor <= 2)
        if own is not None:
            os.close(own)


def _is_ordinary_memory(name: str) -> bool:
    """False for the memory of a device, and for the kernel's own."""
    is_device = name.startswith("/dev/") and not name.startswith(("/dev/shm/", "/dev/zero"))
    return name.startswith("/") and not is_device


def _make_private(start: int, size: int) -> None:
    libc = _libc()
    address = ctypes.c_void_p(start)
    length = ctypes.c_size_t(size)
    if size > MOST_COPIED_BYTES:
        libc.mprotect(address, length, mmap.PROT_READ)
        return
    # A mapping may be longer than its file. Read in this way, it ends there and raises no signal.
    content = b""
    with suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
        content = os.pread(memory.fileno(), size, start)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
    libc.mmap(address, length, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))
    ctypes.memmove(start, content, len(content))


def _reopened(descriptor: int) -> int | None:
    """A private stand-in for `descriptor`, which reads a file from the same position; or None."""
    import fcntl

    status = os.fstat(descriptor)
    path = f"/proc/self/fd/{descriptor}"
    access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    if stat.S_ISSOCK(status.st_mode):
        # A library that polls its socket would find the null device ready for ever.
        return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).detach()
    if not stat.S_ISREG(status.st_mode):
        is_source = stat.S_ISDIR(status.st_mode) or os.readlink(path).endswith("random")
        return os.open(path, os.O_RDONLY) if is_source else None
    if access == os.O_WRONLY:
        return None
    if access == os.O_RDWR and status.st_size <= MOST_COPIED_BYTES:
        own = int(_libc().memfd_create(b"copy", MFD_CLOEXEC))  # Conda's Python has no `os.memfd_create`.
        os.write(own, os.pread(descriptor, status.st_size, 0))
    else:
        own = os.open(path, os.O_RDONLY)
    os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return own


def confine(rights: Rights) -> None:
    """Restrict this thread, and all threads and programs that it starts, as far as the kernel can."""
    if sys.platform != "linux" or not rights.is_confined:
        return
    _libc().prctl(SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _forbid_writing(rights.folder)
    if platform.machine() in SYSTEM_CALLS:
        _filter_calls(SYSTEM_CALLS[platform.machine()], rights.may_call_out)


def _forbid_writing(folder: str) -> None:
    def call(*arguments: Any) -> int:
        words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
        return int(_libc().syscall(*words))

    version = call(CREATE_RULESET, None, 0, 1)
    if version < 1:
        return
    writing = WRITING_RIGHTS[min(version, max(WRITING_RIGHTS))]
    ruleset = call(CREATE_RULESET, struct.pack("Q", writing), 8, 0)
    allowed = {path: WRITE_FILE for pattern in WRITABLE_DEVICES for path in Path("/dev").glob(pattern)}
    for path, access in (allowed | {Path(folder): writing}).items():
        with suppress(OSError):
            beneath = os.open(path, os.O_PATH)
            call(ADD_RULE, ruleset, 1, struct.pack("=Qi", access, beneath), 0)
            os.close(beneath)
    call(RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter_calls(calls: SystemCalls, may_call_out: bool) -> None:
    """Changes to a file's metadata succeed and do nothing. Sending to another program fails."""

    def load(offset: int) -> bytes:
        return struct.pack("HBBI", 0x20, 0, 0, offset)

    def skip(value: int, if_equal: int, otherwise: int) -> bytes:
        return struct.pack("HBBI", 0x15, if_equal, otherwise, value)

    def answer(verdict: int) -> bytes:
        return struct.pack("HBBI", 0x06, 0, 0, verdict)

    allow = answer(0x7FFF0000)
    ignore = answer(0x50000)
    refuse = answer(0x50000 | errno.EACCES)
    # The offsets are those of the architecture, the call's number and its sixth argument.
    program = [load(4), skip(calls.architecture, 1, 0), allow, load(0)]
    for number in calls.metadata:
        program += [skip(number, 0, 1), ignore]
    if not may_call_out:
        for number in calls.sending:
            program += [skip(number, 0, 1), refuse]
        # With no address, `sendto` answers the parent.
        program += [skip(calls.sendto, 0, 3), load(56), skip(0, 1, 0), refuse]
    program.append(allow)
    instructions = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(instructions))
    _libc().prctl(SET_SECCOMP, ctypes.c_ulong(2), header, ctypes.c_ulong(0), ctypes.c_ulong(0))


def _libc() -> Any:
    return ctypes.CDLL(None)

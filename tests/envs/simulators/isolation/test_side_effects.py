"""Nothing that a simulated step does reaches the user's files, memory or threads."""

import builtins
import ctypes
import json
import logging
import multiprocessing
import os
import queue
import random
import signal
import socket
import sqlite3
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing import shared_memory
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from stepswarm.agents import QLearningAgent, StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("either_child")]

HELD = None  # What a test has opened before the agent starts.


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Walk(gym.Env):
    """Pays for being at 2. Its step uses a library, and so is copied. It calls `also` too."""

    action_space, observation_space = Discrete(2), Box(0, 99, (1,), np.float64)

    def __init__(self, also=str):
        self.also = also

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return np.zeros(1), {}

    def step(self, action):
        self.x += int(action)
        self.also(json.dumps(self.x))
        return np.array([float(self.x)]), -abs(self.x - 2), False, False, {}


def play(also, steps=3, **settings):
    env = gym.wrappers.TimeLimit(Walk(also), steps)
    with closing(StepSwarmAgent(env, seed=0, budget=128, **settings)) as agent:
        return run_episode(env, agent, seed=0).total_reward


def decide(also):
    env = Walk(also)
    with closing(StepSwarmAgent(env, seed=0, budget=64)) as agent:
        return agent.act(*env.reset(seed=0))


def contents():
    return {
        path.name: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime) for path in Path().iterdir()
    }


def write_natively(text):
    if (file := ctypes.CDLL(None).open(b"kept", os.O_WRONLY | os.O_TRUNC)) < 0:
        raise OSError("cannot open kept")
    os.close(file)


def save_checkpoint(text):
    import torch

    torch.save(text, "kept")


@pytest.mark.parametrize("write", [write_natively, save_checkpoint])
def test_a_write_that_cannot_be_dropped_is_refused_with_the_call_and_the_remedy(write):
    if write is save_checkpoint:
        pytest.importorskip("torch")
    Path("kept").write_text("real")
    with pytest.raises(
        SimulatorError, match=r"test_side_effects\.py, line \d+: .*kept.*may not write.*sync="
    ):
        decide(write)
    assert Path("kept").read_text() == "real"


NATIVE_CALLS = {
    "remove": lambda text: ctypes.CDLL(None).unlink(b"kept"),
    "rename": lambda text: ctypes.CDLL(None).rename(b"kept", b"other"),
    "truncate": lambda text: ctypes.CDLL(None).truncate(b"kept", ctypes.c_long(0)),
    "make": lambda text: ctypes.CDLL(None).mkdir(b"folder", 0o777),
    "mode": lambda text: ctypes.CDLL(None).chmod(b"kept", 0),
    "time": lambda text: ctypes.CDLL(None).utime(b"kept", struct.pack("ll", 1, 1)),
    "program": lambda text: ctypes.CDLL(None).system(b"echo simulated > kept"),
}


@pytest.mark.parametrize("name", NATIVE_CALLS)
def test_a_librarys_own_system_calls_change_no_file(name):
    Path("kept").write_text("real")
    before = contents()
    env = Walk(NATIVE_CALLS[name])
    StepSwarmAgent(env, seed=0, budget=16).act(*env.reset(seed=0))
    assert contents() == before


def send_natively(text):
    libc, address = ctypes.CDLL(None), struct.pack("H", socket.AF_UNIX) + b"plant\0"
    client = libc.socket(socket.AF_UNIX, socket.SOCK_DGRAM, 0)
    libc.sendto(client, b"open", 4, socket.MSG_DONTWAIT, address, len(address))
    libc.connect(client, address, len(address))
    libc.send(client, b"open", 4, socket.MSG_DONTWAIT)
    libc.close(client)


def test_a_librarys_own_socket_reaches_no_other_program():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as plant:
        plant.bind("plant")
        plant.setblocking(False)
        decide(send_natively)
        with pytest.raises(BlockingIOError):
            plant.recv(8)
        send_natively("")
        assert plant.recv(8) == b"open"


def append_line(text):
    with open("log", "a") as file:
        file.write(text + "\n")


def append_in_a_thread(text):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(append_line, text).result()


POOL = ThreadPoolExecutor(1)


def log_lazily(text):
    log = logging.getLogger("lazy_plant")
    if not log.handlers:
        log.addHandler(logging.FileHandler("log"))
    log.warning(text)


WRITERS = {
    "a new thread": append_in_a_thread,
    "a pool that is running": lambda text: POOL.submit(append_line, text).result(),
    "a log that the first step opens": log_lazily,
    "numpy": lambda text: np.savetxt("log", np.arange(1 + int(text))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_only_real_steps_write(name, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lazy_plant"), "handlers", [])
    POOL.submit(int).result()
    assert play(WRITERS[name]) == -1
    assert len(Path("log").read_text().split()) == 3


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR])
def test_a_descriptor_that_was_already_open_gets_only_real_steps(flags, either_child):
    descriptor = os.open("log", flags | os.O_CREAT)

    def write(text):
        with suppress(OSError):  # A spawned child does not have it.
            os.write(descriptor + 500, b"row\n")

    os.dup2(descriptor, descriptor + 500)
    play(write)
    os.close(descriptor)
    os.close(descriptor + 500)
    assert Path("log").read_text() == "row\n" * 3


def test_reading_an_open_file_does_not_move_the_users_position(monkeypatch, either_child):
    Path("data").write_bytes(bytes(range(200)))
    with open("data", "rb", buffering=0) as file:
        monkeypatch.setitem(globals(), "HELD", file)
        with suppress(SimulatorError):
            decide(lambda text: HELD.read(1))
        assert file.tell() == 0


@pytest.mark.parametrize("name", [":memory:", "plant.db"])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_that_is_open_gets_no_rows(name, journal, monkeypatch):
    with closing(sqlite3.connect(name, isolation_level=None)) as database:
        database.execute(f"PRAGMA journal_mode = {journal}")
        database.execute("CREATE TABLE readings (value)")
        monkeypatch.setitem(globals(), "HELD", database)
        with suppress(SimulatorError):
            decide(lambda text: HELD.execute("INSERT INTO readings VALUES (?)", (text,)))
        assert database.execute("SELECT count(*) FROM readings").fetchone() == (0,)
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.parametrize("make", [queue.Queue, multiprocessing.Queue, multiprocessing.SimpleQueue])
def test_a_queue_gets_no_simulated_rows(make, monkeypatch):
    monkeypatch.setitem(globals(), "HELD", make())
    with suppress(SimulatorError):
        decide(lambda text: HELD.put(text))
    HELD.put("end")
    assert HELD.get() == "end"


def count_in_memory(text):
    HELD[0] += 1


@pytest.mark.parametrize("kind", ["file", "segment", "large array"])
def test_memory_that_is_shared_or_large_is_neither_written_nor_frozen(kind, monkeypatch):
    segment = shared_memory.SharedMemory(create=True, size=8)
    held = {
        "file": np.memmap("counts", np.uint8, "w+", shape=8),
        "segment": np.ndarray(8, np.uint8, segment.buf),
        "large array": np.zeros(10**5),
    }[kind]
    monkeypatch.setitem(globals(), "HELD", held)
    play(count_in_memory)
    count, is_writeable = held[0], held.flags.writeable
    monkeypatch.undo()
    del held
    segment.close()
    segment.unlink()
    assert (count, is_writeable) == (3, True)


SENSORS, HISTORY, LOCK = np.zeros(10**5), [], threading.Lock()


def watched():
    return builtins.open, builtins.print, os.remove, np.random.rand, random.random, SENSORS.flags.writeable


def test_another_thread_keeps_its_writes_and_never_sees_a_patch():
    stop, seen, n_written = threading.Event(), {watched()}, 0

    def measure():
        nonlocal n_written
        while not stop.wait(0.0005):
            with LOCK:
                SENSORS[1] += 1
                n_written += 1
                seen.add(watched())
                stop.wait(0.002)

    def read(text):
        with LOCK:
            return SENSORS[0] + np.random.rand() + random.random()  # noqa: NPY002

    SENSORS[1] = 0
    (thread := threading.Thread(target=measure)).start()
    try:
        play(read, steps=5)
    finally:
        stop.set()
        thread.join()
    assert (SENSORS[1], len(seen)) == (n_written, 1)


def test_two_agents_in_two_threads_keep_the_real_history():
    HISTORY.clear()
    with ThreadPoolExecutor(2) as pool:
        returns = list(pool.map(lambda _: play(lambda text: HISTORY.append(text), steps=10), range(2)))
    assert (returns, len(HISTORY)) == ([-1, -1], 20)


def test_a_signal_handler_saves_each_of_its_checkpoints():
    calls = []

    def checkpoint(*_):
        calls.append(len(calls))
        Path(f"{calls[-1]}.txt").write_text("results")

    before = signal.signal(signal.SIGALRM, checkpoint)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        play(str, steps=10)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert 0 < len(calls) == len(os.listdir())


class Hooked(Walk):
    def get_state(self):
        return self.x

    def set_state(self, x):
        self.x = x


class Cells(Walk):
    observation_space = Discrete(99)

    def reset(self, **keywords):
        return 0, super().reset(**keywords)[1]

    def step(self, action):
        return int(super().step(action)[0][0]), 0.0, self.x > 3, False, {}


@pytest.mark.parametrize(("kind", "agent"), [(Hooked, StepSwarmAgent), (Cells, QLearningAgent)])
def test_hooks_and_training_are_confined_too(kind, agent):
    Path("kept").write_text("real")
    env = kind(write_natively)
    with pytest.raises(SimulatorError, match="cannot open kept"):
        agent(env, seed=0).act(*env.reset(seed=0))
    assert Path("kept").read_text() == "real"


def test_an_unguarded_copy_runs_in_this_process_with_no_guard():
    def note(text):
        HISTORY.append(os.getpid())
        append_line(text)

    HISTORY.clear()
    assert play(note, simulator="unguarded") == -1
    assert set(HISTORY) == {os.getpid()}
    assert len(Path("log").read_text().split()) == len(HISTORY) > 100

"""Random number generators. A CPU one gives PyTorch's numbers for a seed, in the order of the calls."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.tensor.devices import DeviceLike, device_name
from braze.core.tensor.devices import device as Device
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.runtime.memory import Buffer, allocate

STATE_WORDS = 624
# The twister's own state, as the generated code keeps it: see `backends/llvm/routines/twister.py`.
_TWISTER = struct.Struct(f"{STATE_WORDS}Iqdq")
# PyTorch's record: the seed, words left, a flag, the position, the words, and a normal draw held in reserve.
_STATE = struct.Struct(f"<QiiQ{STATE_WORDS}Q8xd8xi12x")


def _twister_of(words: list[int], position: int, spare: float, has_spare: int) -> Buffer:
    buffer = allocate(_TWISTER.size)
    _TWISTER.pack_into(buffer.block[1], 0, *words, position, spare, bool(has_spare))
    return buffer


@shared_with_torch
class Generator:
    """A stream of random words from a Mersenne Twister."""

    __module__ = "braze"

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = Device(device_name(device))
        self.manual_seed(67280421310721)

    def manual_seed(self, seed: int) -> Generator:
        seed = operator.index(seed)
        if not -(1 << 63) <= seed < 1 << 64:
            raise ValueError(f"manual_seed: the seed {seed} overflows 64 bits")
        self._seed = seed % (1 << 64)
        vars(self).pop("twister", None)
        return self

    @functools.cached_property
    def twister(self) -> Buffer:
        words = np.random.RandomState(self._seed & 0xFFFFFFFF).get_state(legacy=False)["state"]["key"]
        return _twister_of(words.tolist(), STATE_WORDS, 0.0, False)

    def seed(self) -> int:
        """Reseed from the operating system's entropy."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """Return the seed that the generator began from."""
        return self._seed

    def _packed(self) -> bytes:
        *words, position, spare, has_spare = _TWISTER.unpack_from(self.twister.block[1])
        # Before the first draw PyTorch is at position 0, and this twister at the end.
        unused = position == STATE_WORDS and words[0] == self._seed & 0xFFFFFFFF
        head = (self._seed, STATE_WORDS + 1 - position, 1, 0 if unused else position)
        return _STATE.pack(*head, *words, spare if has_spare else 0.0, has_spare)

    def _unpack(self, packed: bytes) -> None:
        if len(packed) != _STATE.size:
            raise RuntimeError(f"a generator's state has {_STATE.size} bytes, not {len(packed)}")
        seed, left, seeded, _, *words, spare, has_spare = _STATE.unpack(packed)
        if not seeded or not 1 <= left <= STATE_WORDS + 1:
            raise RuntimeError("invalid mt19937 state")
        self._seed = seed
        self.twister = _twister_of(
            [word & 0xFFFFFFFF for word in words], STATE_WORDS + 1 - left, spare, has_spare
        )

    def get_state(self) -> Tensor:
        """Return the generator's state, as bytes in a tensor."""
        return host_memory.from_array(np.frombuffer(self._packed(), np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Restore a state that was saved as bytes in a tensor."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("a generator's state must be a ByteTensor")
        self._unpack(host_memory.read(new_state).tobytes())
        return self

    def clone_state(self) -> Generator:
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        # The second item is the offset of PyTorch's counter-based generators.
        return Generator, (self.device,), (self._seed, None, self.get_state())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if isinstance(state[0], str):  # As braze 0.1 wrote it.
            self.device, self._seed = Device(state[0]), 0
            self._unpack(state[1])
        else:
            self.set_state(state[2])


default_generator = Generator()
default_generator.seed()
_device_generators: dict[str, Generator] = {"cpu": default_generator}


def generator_for(device: str, given: Generator | None = None) -> Generator:
    """Return the stream that a draw on `device` takes from."""
    if given is None:
        if device not in _device_generators:
            _device_generators[device] = Generator(device).manual_seed(default_generator.initial_seed())
        return _device_generators[device]
    if not isinstance(given, Generator):
        raise TypeError(f"generator must be a Generator, not {type(given).__name__}")
    if not device.startswith(given.device.type):
        raise RuntimeError(f"a draw on {device} cannot use a generator on {given.device}")
    return given


def states_of(devices: Iterable[str]) -> dict[str, Tensor]:
    return {device: generator_for(device).get_state() for device in devices}


def set_states(states: dict[str, Tensor]) -> None:
    for device, state in states.items():
        generator_for(device).set_state(state)


@contextlib.contextmanager
def forked(devices: Iterable[str] | None) -> Iterator[None]:
    """Undo the block's draws from the default generators of these devices or, with None, of all."""
    states = states_of(list(_device_generators) if devices is None else devices)
    try:
        yield
    finally:
        set_states(states)
        if devices is None:
            # These start again from the restored seed. Saving their states would have opened every GPU.
            for device in _device_generators.keys() - states.keys():
                del _device_generators[device]


def manual_seed(seed: Any) -> Generator:
    """Seed the default generator of every device."""
    for generator in _device_generators.values():
        generator.manual_seed(int(seed))
    return default_generator


def seed() -> int:
    """Seed afresh from the system's randomness, and return the seed."""
    return manual_seed(default_generator.seed()).initial_seed()

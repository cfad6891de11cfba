"""The far side's listening sockets, whose connections the relay carries to the host.

Like the relay, it uses nothing else of ours, and keeps to Python 3.8. A message is a step, a
connection's number and data. Neither side sends more than `WINDOW` bytes that the other has not
said it has `TAKEN`, so a slow reader holds back its own connection and no other.
"""

import _socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

OPENED, BYTES, TAKEN, CLOSED = b"OBTC"
WINDOW = 256 * 1024
MOST = 128


def message(step: int, number: int, data: bytes = b"") -> bytes:
    return bytes([step]) + number.to_bytes(4, "big") + data


def parts(body: bytes) -> "tuple[int, int, bytes]":
    return int.from_bytes(body[:1], "big"), int.from_bytes(body[1:5], "big"), body[5:]


def listener(address: "str | int") -> "_socket.socket":
    """On a Unix socket's path, or on a loopback port."""
    socket = _socket.socket(_socket.AF_UNIX if isinstance(address, str) else _socket.AF_INET)
    try:
        socket.bind(address if isinstance(address, str) else ("127.0.0.1", address))
        socket.listen(MOST)
    except OSError:
        socket.close()
        raise
    return socket


class _Carried:
    def __init__(self, number: int, socket: "_socket.socket") -> None:
        self.number = number
        self.socket = socket
        self.fileno = socket.fileno
        self.unwritten = bytearray()
        self.room = WINDOW
        self.is_ending = False


class FarSockets:
    def __init__(self, addresses: "list[str | int]", send: "Callable[[bytes], None]") -> None:
        self.send = send
        self.listeners = [*map(listener, addresses)]
        self.open: dict[int, _Carried] = {}
        self.count = 0

    def readers(self) -> "list[_Carried | _socket.socket]":
        reading = [each for each in self.open.values() if each.room and not each.is_ending]
        return [*reading, *(self.listeners if len(self.open) < MOST else ())]

    def writers(self) -> "list[_Carried]":
        return [each for each in self.open.values() if each.unwritten]

    def hear(self, body: bytes) -> None:
        step, number, data = parts(body)
        if (carried := self.open.get(number)) is None:
            return
        if step == TAKEN:
            carried.room += int.from_bytes(data, "big")
        else:
            carried.is_ending = step == CLOSED
            carried.unwritten += data
            self.write(carried)

    def read(self, ready: "_Carried | _socket.socket") -> None:
        if not isinstance(ready, _Carried):
            socket = _socket.socket(fileno=ready._accept()[0])  # type: ignore[attr-defined]  # noqa: SLF001
            socket.setblocking(False)
            self.count += 1
            self.open[self.count] = _Carried(self.count, socket)
            self.send(message(OPENED, self.count, bytes([self.listeners.index(ready)])))
        elif ready.number in self.open:
            try:
                data = ready.socket.recv(ready.room)
            except OSError:
                data = b""
            if not data:
                return self.close(ready)
            ready.room -= len(data)
            self.send(message(BYTES, ready.number, data))

    def write(self, carried: _Carried) -> None:
        if carried.number not in self.open:
            return None
        try:
            if count := carried.unwritten and carried.socket.send(carried.unwritten):
                del carried.unwritten[:count]
                self.send(message(TAKEN, carried.number, count.to_bytes(4, "big")))
        except BlockingIOError:
            pass
        except OSError:
            return self.close(carried)
        if carried.is_ending and not carried.unwritten:
            self.close(carried)

    def close(self, carried: _Carried) -> None:
        self.open.pop(carried.number).socket.close()
        self.send(message(CLOSED, carried.number))

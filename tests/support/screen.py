"""A terminal for belay to write to, and what a person would see in it."""

import codecs
import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import termios
import threading
import unicodedata

from support.belay import Belay, Run
from support.waiting import PATIENCE, until

# All that belay has any business sending: colours, moving up and down, and wiping a line.
TOKEN = re.compile(r"\x1b\[([\d;]*)([mABK])|[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
UNFINISHED = re.compile(r"\x1b(\[[\d;]*)?\Z")
COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Screen:
    """Obeys what belay may send, and fails the test at any other control character."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self.cells: list[list[str]] = [[]]
        self.row = self.column = self.taken = 0

    def catch_up(self, sent: str) -> None:
        while self.taken < len(sent) and not UNFINISHED.match(sent, self.taken):
            token = TOKEN.match(sent, self.taken)
            assert token, f"the terminal was sent {sent[self.taken :][:20]!r}"
            self.taken = token.end()
            self.obey((token[1], token[2]) if token[2] else token[0])

    def obey(self, order: str | tuple[str, str]) -> None:
        match order:
            case (_, "m"):
                pass
            case (count, "A"):
                # What has scrolled out of the window is out of reach.
                self.row = max(self.row - int(count or 1), len(self.cells) - self.rows, 0)
            case (count, "B"):
                self.row = min(self.row + int(count or 1), len(self.cells) - 1)
            case (extent, "K"):
                del self.cells[self.row][0 if extent == "2" else self.column :]
            case "\r":
                self.column = 0
            case "\n":
                self.row += 1
                if self.row == len(self.cells):
                    self.cells.append([])
            case "\t":
                self.column = min(self.column // 8 * 8 + 8, self.columns - 1)
            case str(letter):
                self.put([letter, ""] if unicodedata.east_asian_width(letter) == "W" else [letter])

    def put(self, cells: list[str]) -> None:
        if self.column + len(cells) > self.columns:
            self.obey("\r")
            self.obey("\n")
        line = self.cells[self.row]
        line += " " * (self.column - len(line))
        line[self.column : self.column + len(cells)] = cells
        self.column += len(cells)

    def text(self) -> str:
        return "\n".join("".join(line).rstrip() for line in self.cells).rstrip()


class Terminal:
    """One command, with a pseudo-terminal as its stdout and stderr."""

    def __init__(
        self, belay: Belay, *args: object, columns: int = 200, rows: int = 50, typed: bytes = b""
    ) -> None:
        """With `typed`, the terminal is its stdin too."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        belay.env.setdefault("TERM", "xterm-256color")
        os.write(ours, typed)
        stdin = {"stdin": theirs} if typed else {}
        self.run: Run = belay.start(*args, stdout=theirs, stderr=theirs, **stdin)
        os.close(theirs)
        self.screen = Screen(columns, rows)
        self.sent = ""
        self.ours = ours
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")()
        # Linux says that the other side has closed with an error.
        with open(self.ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(65536):
                self.sent += decoder.decode(chunk)

    def press_ctrl_c(self) -> None:
        """The terminal echoes it, but does not control belay, so the signal is sent apart."""
        os.write(self.ours, b"\x03")
        until(lambda: "^C" in self.sent, "the echo")
        self.run.process.send_signal(signal.SIGINT)

    def text(self) -> str:
        """What is on the screen now, and what has scrolled off it."""
        self.screen.catch_up(self.sent)
        return self.screen.text()

    def await_showing(self, pattern: str) -> re.Match[str]:
        """`^` and `$` in the pattern are those of a line."""
        found = None

        def is_settled() -> bool:
            nonlocal found
            is_over = not self.reader.is_alive()
            found = re.search(pattern, self.text(), re.MULTILINE)
            return bool(found) or is_over

        try:
            until(is_settled, repr(pattern))
        except AssertionError as error:
            raise AssertionError(f"{error}, on:\n{self.screen.text()}") from None
        assert found, f"belay ended without showing {pattern!r}:\n{self.text()}"
        return found

    def finish(self, code: int = 0) -> str:
        """Waits for the end, and gives what is left to be read."""
        ended = self.run.finish(None).code
        self.reader.join(PATIENCE)
        assert ended == code, f"belay exited {ended}, not {code}:\n{self.text()}"
        return self.text()

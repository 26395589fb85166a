"""Reading single keys and whole lines from a terminal."""

import os
import sys

ENTER = "\n"
END_OF_INPUT = "\x04"

if sys.platform == "win32":
    import msvcrt

    class Keyboard:
        def __enter__(self) -> Keyboard:
            return self

        def __exit__(self, *_: object) -> None:
            pass

        def discard_input(self) -> None:
            while msvcrt.kbhit():
                msvcrt.getwch()

        def read_key(self) -> str:
            key = msvcrt.getwch()
            if key == "\x03":
                raise KeyboardInterrupt
            if key in "\x00\xe0":  # The first half of an arrow or function key.
                return key + msvcrt.getwch()
            return ENTER if key == "\r" else key

        def read_line(self, prompt: str) -> str:
            print(prompt, end="", file=sys.stderr, flush=True)
            return sys.stdin.readline().strip()

else:
    import termios
    import tty

    class Keyboard:
        """A context manager that puts the terminal in cbreak mode: no echo and no line buffering."""

        def __enter__(self) -> Keyboard:
            self._descriptor = sys.stdin.fileno()
            self._saved_attributes = termios.tcgetattr(self._descriptor)
            tty.setcbreak(self._descriptor)
            return self

        def __exit__(self, *_: object) -> None:
            if os.isatty(self._descriptor):  # False after a hangup.
                termios.tcsetattr(self._descriptor, termios.TCSAFLUSH, self._saved_attributes)

        def discard_input(self) -> None:
            """Discard buffered input, which cannot be an answer to an item that is not displayed yet."""
            termios.tcflush(self._descriptor, termios.TCIFLUSH)

        def read_key(self) -> str:
            """Block until a key is pressed. An arrow key, a function key or a paste gives several characters."""
            text = os.read(self._descriptor, 1024).decode(errors="replace")
            return text.replace("\r", ENTER) or END_OF_INPUT

        def read_line(self, prompt: str) -> str:
            termios.tcsetattr(self._descriptor, termios.TCSAFLUSH, self._saved_attributes)
            try:
                print(prompt, end="", file=sys.stderr, flush=True)
                return os.read(self._descriptor, 4096).decode(sys.stdin.encoding).strip()
            finally:
                tty.setcbreak(self._descriptor)

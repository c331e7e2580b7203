"""What `mitmdump -s` loads. `dragoman script` prints this file's path."""

from .hooks import Dragoman  # pyright: ignore

addons: list[object] = [Dragoman()]

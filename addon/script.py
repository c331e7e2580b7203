"""What `mitmdump -s` loads. `dragoman script` prints this file's path."""

from dragoman.addon.hooks import Dragoman  # pyright: ignore

addons: list[object] = [Dragoman()]

"""One attempt at a request: translated or passed through, and the stages between. `dispatch.serve` is the way in."""

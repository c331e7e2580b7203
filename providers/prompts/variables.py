"""The request's fields that become a template's variables: its own arguments, and how much the model may think."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, is_object
from .escaping import Escaper
from .probing import ASKING, Prober
from .sandbox import RESERVED_NAMES

_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_EFFORT_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")


class _Switch(NamedTuple):
    variable: str
    on: Any  # None leaves the variable out
    off: Any


_SWITCHES = (
    _Switch("enable_thinking", True, False),
    _Switch("thinking", True, False),
    _Switch("thinking_mode", "enabled", "disabled"),
    _Switch("disable_reasoning", False, True),
    _Switch("thinking_budget", None, 0),
    _Switch("reasoning_effort", "high", "no_think"),
    _Switch("reasoning_effort", "high", "none"),
)


@dataclass(frozen=True, slots=True)
class Controls:
    """What a request can set in one template."""

    names: frozenset[str]  # of all the variables that it reads
    switch: _Switch | None
    effort_variable: str
    efforts: tuple[str, ...]  # the values that it takes, from low to high

    def _switched(self, on: bool) -> Json:
        if self.switch is None:
            return {}
        value = self.switch.on if on else self.switch.off
        return {} if value is None else {self.switch.variable: value}

    def _for_effort(self, effort: str, changes: Changes) -> Json:
        if effort == "none" and self.switch:
            return self._switched(False)
        if not self.efforts:
            changes.inform("reasoning_effort", "thinking was switched on, but the template has no levels for it")
            return self._switched(True)
        rank = _EFFORTS.index(effort) if effort in _EFFORTS else 0
        nearest = min(reversed(self.efforts), key=lambda each: abs(_EFFORTS.index(each) - rank))
        if nearest != effort:
            changes.inform("reasoning_effort", f"sent as {nearest}, the nearest that the model has")
        return self._switched(True) | {self.effort_variable: nearest}

    def _own_arguments(self, given: Any, escaper: Escaper, changes: Changes) -> Json:
        if not is_object(given):
            raise bad_request("chat_template_kwargs", "must be an object.")
        if reserved := sorted(RESERVED_NAMES.intersection(given)):
            raise bad_request("chat_template_kwargs", f"{reserved[0]!r} is not for a request to set.")
        if unread := [name for name in given if name not in self.names]:
            changes.inform("chat_template_kwargs", f"dropped {unread[0][:64]!r}, which the template does not read")
        return escaper.deep({name: value for name, value in given.items() if name in self.names})

    def take_variables(self, options: Json, escaper: Escaper, changes: Changes) -> Json:
        """Remove from a request's options what the template can honour. The rest is the provider's to report."""
        variables: Json = {}
        thinking = options.get("thinking")
        if self.switch and is_object(thinking):  # Anthropic's form
            del options["thinking"]
            variables |= self._switched(thinking.get("type") != "disabled")
            if "budget_tokens" in thinking:
                changes.inform("thinking", "dropped budget_tokens: the template can only switch thinking on or off")
        effort = options.get("reasoning_effort")
        if (self.switch or self.efforts) and effort in ("none", *_EFFORTS):
            del options["reasoning_effort"]
            if not (is_object(thinking) and thinking.get("type") == "disabled" and self.switch):
                variables |= self._for_effort(effort, changes)
        if "chat_template_kwargs" in options:
            variables |= self._own_arguments(options.pop("chat_template_kwargs"), escaper, changes)
        return variables


def _find_switch(prober: Prober) -> _Switch | None:
    for switch in _SWITCHES:
        if switch.variable not in prober.template.names:
            continue
        on = prober.render(ASKING, **({} if switch.on is None else {switch.variable: switch.on}))
        off = prober.render(ASKING, **{switch.variable: switch.off})
        # A template that merely prints the effort takes any word, which proves nothing.
        is_known = not isinstance(switch.off, str) or any(
            f"{quote}{switch.off}{quote}" in prober.template.source.default for quote in "'\""
        )
        if on and off and on != off and is_known:
            return switch
    return None


def find_controls(prober: Prober, known_efforts: tuple[str, ...]) -> Controls:
    """`known_efforts` narrows the choice for a template that takes any word."""
    switch = _find_switch(prober)
    on = {switch.variable: switch.on} if switch and switch.on is not None else {}
    for variable in _EFFORT_VARIABLES:
        if variable not in prober.template.names:
            continue
        prompts = {effort: prober.render(ASKING, **on | {variable: effort}) for effort in known_efforts or _EFFORTS}
        accepted = {effort: prompt for effort, prompt in prompts.items() if prompt}
        if len(set(accepted.values())) > 1:
            return Controls(prober.template.names, switch, variable, tuple(accepted))
    return Controls(prober.template.names, switch, "", ())

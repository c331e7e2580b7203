"""The request's fields that become a template's variables: its own arguments, and how much the model may think."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_object
from .escaping import Escaper
from .probing import Prober
from .sandbox import RESERVED_NAMES

_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_EFFORT_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")


class _Switch(NamedTuple):
    variable: str
    on: Any  # None leaves the variable out
    off: Any

    def variables(self, on: bool) -> Json:
        value = self.on if on else self.off
        return {} if value is None else {self.variable: value}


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
        return self.switch.variables(on) if self.switch else {}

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
            changes.omit("chat_template_kwargs", f"dropped {unread[0][:64]!r}, which the template does not read")
        return escaper.deep({name: value for name, value in given.items() if name in self.names})

    def without_thinking(self, variables: Json, changes: Changes) -> Json:
        """For an answer whose start is set. A model that is told to think, and then kept from it, goes astray."""
        if self.switch is None:
            return variables
        if variables.get(self.switch.variable, self.switch.off) != self.switch.off:
            changes.inform("thinking", "switched off, since a forced call or an enforced format leaves no room for it")
        return variables | self._switched(False)

    def take_variables(self, options: Json, escaper: Escaper, changes: Changes) -> Json:
        """Remove from a request's options what the template can honour. The rest is the provider's to report."""
        variables: Json = {}
        is_disabled = False
        if self.switch and is_object(options.get("thinking")):  # Anthropic's form
            thinking = options.pop("thinking")
            is_disabled = thinking.get("type") == "disabled"
            variables |= self._switched(not is_disabled)
            if "budget_tokens" in thinking:
                changes.omit("thinking", "dropped budget_tokens: the template can only switch thinking on or off")
        effort = options.get("reasoning_effort")
        if (self.switch or self.efforts) and effort in ("none", *_EFFORTS):
            del options["reasoning_effort"]
            if not is_disabled:
                variables |= self._for_effort(effort, changes)
        if "chat_template_kwargs" in options:
            variables |= self._own_arguments(options.pop("chat_template_kwargs"), escaper, changes)
        return variables


def _find_switch(prober: Prober) -> _Switch | None:
    for switch in _SWITCHES:
        if switch.variable not in prober.template.names:
            continue
        on = prober.render_question(switch.variables(on=True))
        off = prober.render_question(switch.variables(on=False))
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
    on = switch.variables(on=True) if switch else {}
    for variable in _EFFORT_VARIABLES:
        if variable not in prober.template.names:
            continue
        prompts = {effort: prober.render_question(on | {variable: effort}) for effort in known_efforts or _EFFORTS}
        accepted = {effort: prompt for effort, prompt in prompts.items() if prompt}
        if len(set(accepted.values())) > 1:
            return Controls(prober.template.names, switch, variable, tuple(accepted))
    return Controls(prober.template.names, switch, "", ())

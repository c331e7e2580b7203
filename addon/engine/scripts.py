"""People mask prompts with scripts of their own. mitmproxy only logs their failures, and lets the request go."""

from typing import Any

from mitmproxy import addonmanager, ctx, exceptions, hooks, http
from mitmproxy.addons.script import Script

from ...providers.core.errors import ApiError

_FAILED_HOOK = "dragoman_failed_hook"  # in a flow's metadata
_BEFORE_SENDING = ("http_connect", "requestheaders", "request", "websocket_message")
_stock_invoke_addon: Any = vars(addonmanager.AddonManager)["invoke_addon"]


async def invoke_addon(manager: addonmanager.AddonManager, addon: object, event: hooks.Hook) -> None:
    try:
        await _stock_invoke_addon(manager, addon, event)
    except Exception as error:
        if event.name in _BEFORE_SENDING and not isinstance(error, exceptions.AddonHalt):
            flow: http.HTTPFlow = event.args()[0]
            if flow.websocket:
                _withhold_message(flow)
            else:
                flow.metadata[_FAILED_HOOK] = event.name
        raise


def _withhold_message(flow: http.HTTPFlow) -> None:
    """The socket closes, or its app would wait for an answer."""
    assert flow.websocket
    if flow.websocket.messages[-1].from_client:
        flow.websocket.messages[-1].drop()
        addons: Any = ctx.master.addons
        handler = addons.get("proxyserver").connections[flow.client_conn.id]
        handler.transports[flow.client_conn].handler.cancel("a script failed")


def _addons() -> list[object]:
    manager: Any = ctx.master.addons
    return list(addonmanager.traverse(manager.chain))  # pyright: ignore


def script_failure(flow: http.HTTPFlow) -> ApiError | None:
    if hook := flow.metadata.pop(_FAILED_HOOK, None):
        what = f"failed in its `{hook}` hook"
    elif any(isinstance(each, Script) and each.ns is None for each in _addons()):
        what = "cannot be loaded"
    else:
        return None
    message = f"A script of this proxy {what}, so the request was not sent. The proxy's log has more."
    return ApiError(500, message, code="script_failed")


def scripts_read(*hook_names: str) -> bool:
    """Whether anything of the user's has one of these hooks, or edits bodies."""
    found = (getattr(addon, name, None) for addon in _addons() for name in hook_names)
    is_users = (callable(hook) and not str(hook.__module__).startswith("mitmproxy.") for hook in found)
    return any(is_users) or bool(getattr(ctx.options, "modify_body", None))


def unheard_hooks() -> frozenset[str]:
    """The names of the hooks that no addon has."""
    addons = _addons()
    return frozenset(name for name in hooks.all_hooks if not any(hasattr(addon, name) for addon in addons))

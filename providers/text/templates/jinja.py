"""Jinja, set up as transformers has it for chat templates. It is slow to import, so only sandbox.py does, and late."""

import json
from datetime import datetime
from functools import lru_cache
from types import GeneratorType
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

BUDGET = "time budget"  # the name of a variable and of a filter, which no template can spell


@jinja2.pass_context
def _check_budget(context: Context, value: None) -> None:
    context[BUDGET].check()


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training. Here it only has to be accepted."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> None:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    if isinstance(value, GeneratorType):  # from `map` or `select`
        value = [*value]  # pyright: ignore[reportUnknownVariableType]
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _strftime_now(form: str) -> str:
    return datetime.now().strftime(form)


# Some templates append to their lists, so this sandbox allows that, and each run gets data of its own.
_ENVIRONMENT: Any = SandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
)
_ENVIRONMENT.filters |= {"tojson": _to_json, "from_json": json.loads, BUDGET: _check_budget}
_ENVIRONMENT.globals |= {"raise_exception": _raise_exception, "strftime_now": _strftime_now}


class Compiled(NamedTuple):
    template: jinja2.Template
    names: frozenset[str]  # of the variables that it reads


@lru_cache(maxsize=128)
def compile_template(source: str) -> Compiled:
    try:
        tree: nodes.Template = _ENVIRONMENT.parse(source)
        # Loops and macros are the only ways to repeat work, so each round of one checks the budget.
        for node in list(tree.find_all((nodes.For, nodes.Macro))):
            check = nodes.ExprStmt(nodes.Filter(nodes.Const(None), BUDGET, [], [], None, None))
            node.body.insert(0, check.set_lineno(node.lineno).set_environment(_ENVIRONMENT))
        names = frozenset(node.name for node in tree.find_all(nodes.Name) if node.ctx == "load")
        return Compiled(_ENVIRONMENT.from_string(tree), names)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None

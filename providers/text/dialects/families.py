"""Model families as data: each names its form, and gives its delimiters."""

from .delimited import JsonObjects, NameThenJson, PythonList
from .tagged import CdataArguments, TaggedArguments


def _deepseek(pattern: str) -> str:
    """DeepSeek's tokens have full-width bars, and low blocks for spaces."""
    return pattern.replace("|", "\uff5c").replace("~", "\u2581")


class DeepSeekV3(NameThenJson):
    section = _deepseek("<|tool~calls~begin|>{calls}<|tool~calls~end|>")
    call = _deepseek("<|tool~call~begin|>function<|tool~sep|>{name}\n```json\n{arguments}\n```<|tool~call~end|>")
    separator = "\n"


class DeepSeekV31(NameThenJson):
    section = DeepSeekV3.section
    call = _deepseek("<|tool~call~begin|>{name}<|tool~sep|>{arguments}<|tool~call~end|>")


class DeepSeekV32(TaggedArguments):
    section = _deepseek("<|DSML|function_calls>\n{calls}</|DSML|function_calls>")
    call = _deepseek('<|DSML|invoke name="{name}">\n{arguments}</|DSML|invoke>\n')
    argument = _deepseek('<|DSML|parameter name="{key}" string="{is_string}">{value}</|DSML|parameter>\n')
    special_tokens = (_deepseek("|DSML|"),)


class DeepSeekV4(DeepSeekV32):
    section = _deepseek("<|DSML|tool_calls>\n{calls}</|DSML|tool_calls>")


class DeepSeekV41(DeepSeekV32):
    section = _deepseek("<|DSML| calls>\n{calls}</|DSML| calls>")
    call = _deepseek('<|DSML| invoke name="{name}">\n{arguments}</|DSML| invoke>\n')
    argument = _deepseek('<|DSML| parameter name="{key}" string="{is_string}">{value}</|DSML| parameter>\n')


class Glm(TaggedArguments):
    call = "<tool_call>{name}{arguments}</tool_call>"
    argument = "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"


class Hunyuan(TaggedArguments):
    section = "<tool_calls:opensource>\n{calls}</tool_calls:opensource>"
    call = "<tool_call:opensource>{name}<tool_sep:opensource>\n{arguments}</tool_call:opensource>\n"
    argument = "<arg_key:opensource>{key}</arg_key:opensource>\n<arg_value:opensource>{value}</arg_value:opensource>\n"
    thinking = (("<think:opensource>", "</think:opensource>"),)


class KimiK2(NameThenJson):
    section = "<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>"
    call = "<|tool_call_begin|>functions.{name}:{number}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"


class KimiK3(TaggedArguments):
    section = "<|open|>tools<|sep|>{calls}<|close|>tools<|sep|>"
    call = '<|open|>call tool="{name}" index="1"<|sep|>{arguments}<|close|>call<|sep|>'
    argument = '<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>'
    answer = "<|open|>response<|sep|>{text}"
    markup = ("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>")
    thinking = (("<|open|>think<|sep|>", "<|close|>think<|sep|>"),)


class MiniMaxM2(TaggedArguments):
    section = "<minimax:tool_call>\n{calls}</minimax:tool_call>"
    call = '<invoke name="{name}">\n{arguments}</invoke>\n'
    argument = '<parameter name="{key}">{value}</parameter>\n'


class MiniCpm(CdataArguments):
    call = '<function name="{name}">{arguments}</function>'
    argument = '<param name="{key}">{value}</param>'
    separator = "\n"
    special_tokens = ("<function", "</function>", "<param", "</param>")
    takes_chatml = True


class SeedOss(TaggedArguments):
    section = "<seed:tool_call>\n{calls}</seed:tool_call>"
    call = "<function={name}>\n{arguments}</function>\n"
    argument = "<parameter={key}>{value}</parameter>\n"
    thinking = (("<seed:think>", "</seed:think>"),)


class Solar(NameThenJson):
    section = "<|tool_calls|>{calls}"
    call = "<|tool_call:begin|>call{number}<|tool_call:name|>{name}<|tool_call:args|>{arguments}<|tool_call:end|>"
    answer = "<|content|>{text}"
    markup = ("<|begin|>assistant", "<|content|>", "<|end|>")
    thinking = (("<|think|>", "<|end|>"),)


class Lfm2(PythonList):
    section = "<|tool_call_start|>[{calls}]<|tool_call_end|>"
    takes_chatml = True
    offer_phrases = ("<|tool_list_start|>", "List of tools: [")


class Apertus(JsonObjects):
    section = "<|tools_prefix|>[{calls}]<|tools_suffix|>"
    call = '{"{name}": {arguments}}'
    thinking = (("<|inner_prefix|>", "<|inner_suffix|>"),)


class Apriel(JsonObjects):
    section = "<tool_calls>[{calls}]</tool_calls>"
    markup = ("[END FINAL RESPONSE]",)
    thinking = (("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),)


class MiniMaxM1(JsonObjects):
    section = "<tool_calls>\n{calls}\n</tool_calls>"
    separator = "\n"


class Cohere(JsonObjects):
    section = "<|START_ACTION|>[\n    {calls}\n]<|END_ACTION|>"
    call = '{"tool_call_id": "{number}", "tool_name": "{name}", "parameters": {arguments}}'
    markup = ("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>")
    thinking = (("<|START_THINKING|>", "<|END_THINKING|>"),)


class CommandR(JsonObjects):
    section = "Action:\n```json\n[{calls}]\n```"
    call = '{"tool_name": "{name}", "parameters": {arguments}}'


class GigaChat3(JsonObjects):
    section = "function call<|role_sep|>\n{calls}"
    markup = ("<|message_sep|>\n\n", "<|message_sep|>")


class GigaChat31(JsonObjects):
    section = "<|function_call|>{calls}"


class Granite3(JsonObjects):
    section = "<|tool_call|>[{calls}]"


class Phi4(JsonObjects):
    section = "<|tool_call|>[{calls}]<|/tool_call|>"
    offer_phrases = ("<|tool|>[",)


class NemotronV2(JsonObjects):
    section = "<TOOLCALL>[{calls}]</TOOLCALL>"

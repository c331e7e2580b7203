"""An app on LangChain. Its argument names what it does."""

import sys

from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings
from pydantic import BaseModel


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"rain in {city}"


class Place(BaseModel):
    city: str


def chat():
    model = ChatOpenAI(model="gpt-4.1", max_retries=0)
    with_tools = model.bind_tools([weather])
    messages = [HumanMessage("How is Oslo?")]
    messages.append(with_tools.invoke(messages))
    messages.append(weather.invoke(messages[-1].tool_calls[0]))
    print("".join(chunk.text for chunk in with_tools.stream(messages)))
    print(model.with_structured_output(Place).invoke("Name a city.").city)


def batch():
    print(*OpenAI(max_retries=0).batch(["First prompt", "Second prompt"]), sep="\n")


def embed():
    print(OpenAIEmbeddings(max_retries=0).embed_documents(["Grüß dich, heron!"]))


for name in sys.argv[1:]:
    {"chat": chat, "batch": batch, "embed": embed}[name]()

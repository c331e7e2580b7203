"""`dragoman view` and `--web`, in headless Chromium."""

import contextlib
import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright
from support.fakes import claude, thought, use, vllm_on_triton
from support.offline import WEATHER, assistant, result, system, user
from support.process import DRAGOMAN, chat, claude_at, command, eventually, free_port, serving, started
from support.servers import program

pytestmark = pytest.mark.real

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
TOOL = {"type": "function", "function": {"name": "weather"}}
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><a href='https://other.invalid'>"
PIXEL = "data:image/png;base64,"
PIXEL += "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
RULES = "".join(f"Rule {number}: be careful.\n" for number in range(300))

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """It fails its test if a script fails, or if the page asks for anything from elsewhere."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    problems = []
    own = ("http://127.0.0.1:", "file:", "data:")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def record(tmp_path_factory, upstream):
    """Calls 1 to 3 are a conversation whose cache breaks at the end. Call 4 goes to a text model."""
    folder = tmp_path_factory.mktemp("record")
    writes = {"cache_creation_input_tokens": 2000}
    upstream.play(
        claude(thought("I should look."), use("weather", {"city": "Oslo"}), usage=writes),
        claude(MARKUP, usage={"cache_read_input_tokens": 2000}),
        claude("Take a coat.", usage=writes),
        vllm_on_triton("Four."),
    )
    images = [{"type": "image_url", "image_url": {"url": url}} for url in (PIXEL, "https://other.invalid/a.png")]
    history = [user([{"type": "text", "text": f"Rain in Oslo? {MARKUP}"}, *images])]
    history += [assistant(None, ("toolu_1", "weather", {"city": "Oslo"})), result("toolu_1", "drizzle")]
    history += [assistant(MARKUP), user("What should I wear?")]
    config = claude_at(upstream)
    config["providers"]["gpu"] = {"type": "triton", "backend": "vllm", "base_url": upstream.url}
    config["routes"].append({"model": "llama", "to": "gpu/llm", "template": "llama3"})
    with serving(folder, config, "--record", folder / "calls.jsonl") as proxy:
        client = proxy.sdk(key="apps-own-key")
        for length, rules in ((1, RULES), (3, RULES), (5, RULES.replace("Rule 9:", "It is 12:01.\nRule 9:"))):
            messages = [system(rules), *history[:length]]
            list(client.chat.completions.create(model="m", messages=messages, tools=[WEATHER], seed=1, stream=True))
        client.chat.completions.create(model="llama", messages=[user("Two and two?")])
    return folder / "calls.jsonl"


@contextlib.contextmanager
def viewing(record, folder):
    with started([DRAGOMAN, "view", record], folder / "view.log"):
        yield eventually(lambda: re.search(r"http://\S+", (folder / "view.log").read_text()))[0]


@pytest.fixture(params=["served", "standalone"])
def url(request, record, tmp_path):
    if request.param == "served":
        with viewing(record, tmp_path) as url:
            yield url
    else:
        assert command("view", record, "--output", tmp_path / "calls.html").returncode == 0
        yield (tmp_path / "calls.html").as_uri()


def test_a_conversation_is_read_by_keyboard(page, url, record):
    page.goto(url)
    main = page.get_by_role("main")
    for words in ("I should look.", "city: Oslo", "drizzle", MARKUP, "https://other.invalid/a.png", "Take a coat."):
        expect(main).to_contain_text(words)
    expect(page.locator(".bar")).to_have_count(3)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1)

    page.keyboard.press("j")
    expect(page.get_by_role("article", name="Call 1")).to_be_focused()
    page.keyboard.press("w")
    expect(page.get_by_role("article", name="Call 3")).to_be_focused()
    expect(page.get_by_role("article", name="Call 3")).to_contain_text("The prompt cache broke")
    page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog")
    for side in ("From the client", "To the provider"):
        expect(dialog.get_by_role("group", name=side)).to_contain_text("What should I wear?")
    for side in ("From the provider", "To the client"):
        expect(dialog.get_by_role("group", name=side)).to_contain_text("Take a coat.")
    sent = dialog.get_by_role("group", name="To the provider")
    sent.get_by_text("The body as it was").click()
    recorded = json.loads(record.read_text().splitlines()[2])["upstream"][0]["request"]["body"]
    assert sent.locator("details[open] > pre").text_content() == recorded
    sent.get_by_text("Headers").click()
    expect(sent).to_contain_text("x-api-key: [masked]")

    dialog.get_by_role("tab", name="Four messages").focus()
    page.keyboard.press("ArrowLeft")
    expect(dialog.locator(".added")).to_have_text("+ It is 12:01.")
    page.keyboard.press("ArrowLeft")
    expect(dialog.get_by_role("tabpanel")).to_contain_text(re.compile("seed.*dropped"))
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Escape")
    expect(page.get_by_role("article", name="Call 3")).to_be_focused()

    page.keyboard.press("]")
    page.keyboard.press("j")
    expect(page.get_by_role("article", name="Call 4")).to_be_focused()
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("tabpanel")).to_contain_text("Two and two?<|eot_id|>")
    page.keyboard.press("Escape")
    expect(page.get_by_role("article", name="Call 4")).to_be_focused()

    page.keyboard.press("/")
    page.keyboard.type("DRIZZLE")
    expect(main).to_contain_text("Found in 1 call")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article", name="Call 2").locator("mark")).to_have_text("drizzle")
    assert page.title() == "calls.jsonl - Dragoman" and not re.search(
        "secret-provider-key|apps-own-key", page.content()
    )


def test_closing_the_details_does_not_undo_the_next_move(page, url):
    page.goto(url + "#call-2")
    expect(page.get_by_role("article", name="Call 2")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("j")
    expect(page.get_by_role("dialog", name="Call 3")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("article", name="Call 3")).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    # Both in one task, so that the key comes before the dialog's `close` event.
    page.get_by_role("button", name="Close").evaluate("""button => new Promise(resolve => {
        button.closest("dialog").addEventListener("close", () => setTimeout(resolve));
        button.click();
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "k", bubbles: true }));
    })""")
    expect(page.get_by_role("article", name="Call 2")).to_be_focused()


def test_it_fits_a_narrow_screen_and_turns_dark(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(url)
    expect(page.get_by_role("main")).to_contain_text("Take a coat.")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_the_served_page_follows_its_file(page, record, tmp_path):
    lines = record.read_text().splitlines(keepends=True)
    growing = tmp_path / "growing.jsonl"
    growing.touch()
    main = page.get_by_role("main")
    with viewing(growing, tmp_path) as url:
        page.goto(url)
        expect(main).to_contain_text("no calls yet")
        for line, words in zip(lines, ("city: Oslo", "drizzle"), strict=False):
            with growing.open("a") as file:
                file.write(line)
            expect(main).to_contain_text(words)
        growing.write_text(lines[3])
        expect(main).to_contain_text("Four.")
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(1)
    expect(page.get_by_role("status")).to_have_text("dragoman view has stopped")


def test_mitmweb_shows_all_four_messages_as_text(tmp_path, upstream, browser):
    upstream.play(
        claude("<img src=x onerror=\"document.title='run'\">"), claude("Let me look.", use("weather", {"city": "Oslo"}))
    )
    config = claude_at(upstream, mitmproxy={"web_port": free_port()})
    config["routes"][0]["model"] = "gpt-*"
    with serving(tmp_path, config, "--web") as proxy:
        for _ in range(2):
            body = chat("gpt-4o", True, "Will it rain in Oslo?", tools=[TOOL], seed=7)
            proxy.http("h2", headers={"authorization": "Bearer apps-own-key"}).post("/v1/chat/completions", json=body)
        url = eventually(lambda: re.search(r"flows are at (\S+)", proxy.log))[1]
        page = browser.new_page(viewport={"width": 1400, "height": 1440})
        page.goto(url)
        rows = page.locator("td", has_text="/v1/chat/completions")
        rows.first.click()
        expect(page.locator(".flow-detail")).to_contain_text("[masked]")
        page.get_by_text("Response", exact=True).click()
        expect(page.locator(".flow-detail")).to_contain_text("<img src=x")
        rows.last.click()
        for words in ("From the client", "To the provider", "From the provider", "To the client", "call weather"):
            expect(page.locator(".flow-detail")).to_contain_text(words)
        assert page.title() != "run" and not re.search("secret-provider-key|apps-own-key", page.content())

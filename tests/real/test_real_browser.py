"""`dragoman view` and `--web`, in headless Chromium."""

import contextlib
import re
from urllib.parse import quote

import pytest
from dragoman.addon.observe.records import read_records
from playwright.sync_api import expect, sync_playwright
from support.fakes import claude, thought, use, vllm_on_triton
from support.long_session import BIG_NUMBER, FILES, SIDE_CALLS, TAGGED, record_session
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
    recorded = dict(read_records(record, pytest.fail))[3].upstream[0].request.body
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
    expect(page.get_by_role("article", name="Call 1").locator("mark")).to_have_text("drizzle")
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


@pytest.fixture(scope="module")
def session(tmp_path_factory, upstream):
    return record_session(tmp_path_factory.mktemp("session"), upstream)


@pytest.fixture(scope="module", params=["served", "standalone"])
def session_url(request, session):
    if request.param == "served":
        with viewing(session, session.parent) as url:
            yield url
    else:
        assert command("view", session, "--output", session.with_suffix(".html")).returncode == 0
        yield session.with_suffix(".html").as_uri()


def card(page, number):
    return page.get_by_role("article", name=f"Call {number}", exact=True)


def title(page):
    return page.get_by_role("main").get_by_role("heading", level=2)


def opened(page, url):
    page.goto(url)
    expect(page.locator("#totals")).to_contain_text(f"{69 + SIDE_CALLS} calls")
    expect(page.locator("main .block").first).to_be_attached()


def hits(page, words, count):
    page.get_by_role("searchbox").fill(words)
    expect(page).to_have_url(re.compile(f"#search-{re.escape(quote(words))}$"))
    expect(title(page)).to_have_text(re.compile(f"Found in {count} calls?$"))
    expect(page.locator(".hit")).to_have_count(count)
    return page.locator(".hit")


def scrolled(page):
    return page.get_by_role("main").evaluate("main => main.scrollTop")


def test_each_result_is_under_its_call(page, session_url):
    opened(page, session_url)
    pairs = [text for name in FILES for text in (f"path: {name}", f"inside {name}")]
    expect(card(page, 2).locator(".reply pre")).to_have_text(pairs)
    expect(card(page, 3)).not_to_contain_text("inside")
    card(page, 3).get_by_role("button", name="Details").click()
    page.get_by_role("tab", name="Difference").click()
    expect(page.get_by_role("tabpanel").locator("pre")).to_have_text(pairs)


def test_search_finds_statuses_models_errors_and_several_words(page, session_url):
    opened(page, session_url)
    expect(hits(page, "400", 1)).to_contain_text(re.compile("Call 42.*status 400.*too long"))
    expect(hits(page, "gpt-nickname", 5).first).to_contain_text(re.compile(r"Call 65.*\$0\.000105.*status 200"))
    expect(hits(page, "error", 3)).to_contain_text(["Call 1 ", "Call 42 ", "Call 69 "])
    expect(hits(page, "heron bigger", 1)).to_contain_text("Call 66")
    hits(page, '"heron bigger"', 0)
    hits(page, "toolu_400_17", 1)
    hits(page, "labelled", SIDE_CALLS)


def test_a_search_follows_the_file_as_it_loads_and_grows(page, session, tmp_path):
    lines = session.read_text().splitlines(keepends=True)
    growing = tmp_path / "growing.jsonl"
    growing.touch()
    with viewing(growing, tmp_path) as url:
        page.goto(url)
        page.get_by_role("searchbox").fill("inside north.py")
        expect(page).to_have_url(re.compile("#search"))
        for start, end, count in ((0, 2, 0), (2, 3, 1)):
            with growing.open("a") as file:
                file.writelines(lines[start:end])
            expect(page.locator("#totals")).to_contain_text(f"{end} calls")
            expect(title(page)).to_contain_text(f"Found in {count} call")
        hits(page, "labelled", 0)
        with growing.open("a") as file:
            file.writelines(lines[3:])
        expect(page.locator(".hit")).to_have_count(SIDE_CALLS)


def test_a_long_number_keeps_its_digits(page, session_url):
    opened(page, session_url)
    expect(card(page, 3)).to_contain_text(f"inode: {BIG_NUMBER}")
    card(page, 3).get_by_role("button", name="Details").click()
    expect(page.get_by_role("group", name="From the provider").locator(".tree")).to_contain_text(str(BIG_NUMBER))


def test_a_difference_has_only_the_changed_lines_and_marks_their_characters(page, session_url):
    opened(page, session_url)
    expect(card(page, 5).locator(".removed")).to_have_text(["- It is 12:01.", "- Budget: 90 steps"])
    expect(card(page, 5).locator(".added")).to_have_text(["+ It is 12:07.", "+ Budget: 80 steps"])
    expect(card(page, 5).locator("mark")).to_have_text(["1", "7", "9", "8"])


def test_a_branch_and_a_compaction_are_marked(page, session_url):
    opened(page, session_url)
    expect(page.locator(".departure")).to_have_count(1)
    expect(card(page, 43)).to_contain_text("The history was replaced")
    page.get_by_role("link", name="Name a bird").click()
    expect(card(page, 68)).to_contain_text("goes on from call 65, and not from call 67")
    expect(page.locator(".call:has(.aside:visible) h3")).to_have_text(["Call 66", "Call 67"])
    page.get_by_role("link", name="Go to call 65").click()
    expect(card(page, 65)).to_be_focused()


def test_totals_tell_of_estimates_and_torn_lines(page, session_url):
    opened(page, session_url)
    expect(page.locator("#totals")).to_contain_text(re.compile(r"about [\d,]+ tokens"))
    expect(page.get_by_role("banner")).to_contain_text(re.compile("totals lack 1 line.*Line 70: it is torn"))
    expect(page.locator(".totals")).not_to_contain_text("about")
    page.get_by_role("link", name="Name a bird").click()
    expect(page.locator(".totals")).to_contain_text(re.compile(r"Tokens inabout .*Costabout \$"))


def test_only_an_agents_own_context_is_folded(page, session_url):
    opened(page, session_url)
    expect(card(page, 2).locator(".prose")).to_have_text(TAGGED)
    expect(title(page)).to_contain_text("Mend the cart")
    expect(card(page, 2).locator("summary").last).to_contain_text("<system-reminder>")
    expect(card(page, 2)).not_to_contain_text("by itself")


@pytest.mark.parametrize("width", [1400, 500])
def test_w_brings_each_problem_into_view(page, session_url, width):
    page.set_viewport_size({"width": width, "height": 900})
    opened(page, session_url)
    for number in (34, 42, 69, 1, 34):
        page.keyboard.press("w")
        expect(card(page, number)).to_be_focused()
        for near in (number - 1, number, number + 1):
            expect(card(page, near).locator(".turn:empty")).to_have_count(0)
        expect(card(page, number).locator(".notice").first).to_be_in_viewport(ratio=1)


def test_reloading_and_going_back_keep_the_place(page, session_url):
    opened(page, session_url)
    card(page, 50).evaluate("card => card.scrollIntoView()")
    expect(page).to_have_url(re.compile("#conversation"))
    page.reload()
    expect(card(page, 50)).to_be_in_viewport()

    page.get_by_role("link", name="Name a bird").click()
    page.reload()
    expect(title(page)).to_have_text("Name a bird")

    hit = hits(page, "labelled", SIDE_CALLS).nth(150)
    hit.click()
    expect(card(page, 221).locator("mark")).to_have_text("Labelled")
    page.go_back()
    expect(hit).to_be_in_viewport()
    page.reload()
    expect(hit).to_be_in_viewport()
    expect(page.get_by_role("searchbox")).to_have_value("labelled")
    page.get_by_role("searchbox").fill("")
    expect(title(page)).to_have_text("Name a bird")


def test_a_running_conversation_opens_and_new_ones_are_announced(page, session, tmp_path):
    lines = session.read_text().splitlines(keepends=True)
    growing = tmp_path / "growing.jsonl"
    growing.write_text(lines[0])

    def append(text):
        with growing.open("a") as file:
            file.write(text)

    with viewing(growing, tmp_path) as url:
        page.goto(url)
        expect(title(page)).to_have_text("Outside any conversation")
        append(lines[1] + lines[2][:50])
        expect(title(page)).to_contain_text("Mend the cart")
        expect(page.get_by_role("banner")).to_contain_text("The last line is torn")
        append(lines[2][50:] + "".join(lines[3:42]))
        expect(card(page, 2)).to_contain_text("inside east.py")
        expect(page.get_by_role("banner")).not_to_contain_text("torn")
        expect(page.locator("#news")).to_contain_text(re.compile("New conversation.*Look around"))
        expect(title(page)).to_contain_text("Mend the cart")
        page.locator("#news").get_by_role("link").click()
        expect(title(page)).to_contain_text("Look around")
        expect(page.locator("#news")).to_be_empty()


@pytest.mark.parametrize("key", ["PageDown", "ArrowDown"])
def test_keys_scroll_a_fresh_page(page, session_url, key):
    opened(page, session_url)
    page.keyboard.press(key)
    eventually(lambda: scrolled(page) > 0)


def test_keys_move_through_hits_and_conversations(page, session_url):
    opened(page, session_url)
    page.get_by_role("searchbox").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(title(page)).to_contain_text("Look around")
    page.keyboard.press("Tab")
    expect(page.get_by_role("main")).to_be_focused()

    found = hits(page, "labelled", SIDE_CALLS)
    for key, position in (("ArrowDown", 0), ("ArrowDown", 1), ("j", 2), ("ArrowUp", 1)):
        page.keyboard.press(key)
        expect(found.nth(position)).to_be_focused()
    page.keyboard.press("PageDown")
    expect(found.first).not_to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(title(page)).to_contain_text("Look around")


def test_colour_codes_are_not_shown(page, session_url):
    opened(page, session_url)
    expect(card(page, 3).locator(".is-result pre")).to_have_text("FAILED test_total cart")
    hits(page, '"FAILED test_total"', 1)


def test_a_reruns_answer_stands_beside_the_original(page, session, upstream, tmp_path):
    upstream.play(claude(use("read", {"path": "west.py"})), claude(MARKUP))
    again = tmp_path / "again.jsonl"
    target = ["--config", session.with_name("mitm.conf"), "--to", "up/claude-sonnet-4-5"]
    done = command("rerun", *target, "--record", again, session, 2, 3)
    assert done.returncode == 0, done.stderr
    assert command("view", again, "--output", tmp_path / "again.html").returncode == 0
    with viewing(again, tmp_path) as served:
        for url in (served, (tmp_path / "again.html").as_uri()):
            page.goto(url)
            original, rerun = (card(page, 1).get_by_role("region", name=name) for name in ("Original", "Rerun"))
            expect(original).to_contain_text(re.compile("call 2.*claude-haiku-4-5.*path: north.py.*inside north.py"))
            expect(rerun).to_contain_text(re.compile("other tools.*claude-sonnet-4-5.*path: west.py$"))
            assert original.bounding_box()["y"] == rerun.bounding_box()["y"]
            expect(card(page, 2).get_by_role("region", name="Rerun")).to_contain_text(MARKUP)
            expect(page.locator(".departure")).to_have_count(0)
            hits(page, '"other tools"', 1)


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

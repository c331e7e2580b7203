// Search: a call is a hit if it has every word, among its facts or in what its card shows.

const SEARCH_DELAY = 200; // milliseconds
const MIN_ID_LENGTH = 8; // a shorter word is in many ids by chance

let lastSearch = null; // kept, so that going back to it is instant
let searchTimer = null;

/** Words, and phrases in quotes. A short number is not looked for inside a longer number or a hash. */
function parseWords(words) {
  const terms = [...words.matchAll(/(?<=^|\s)"([^"]+)"(?=\s|$)|\S+/g)].map((found) => found[1] ?? found[0]);
  return terms.map((term) => {
    const literal = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    const pattern = /^\d{1,4}$/.test(term) ? `(?<![a-z\\d]|\\d[.,])${term}(?![a-z\\d])` : literal;
    return { pattern: new RegExp(pattern, "i"), mayBeId: term.length >= MIN_ID_LENGTH };
  });
}

/** What finds any of the words, to mark them. */
function queryOf(words) {
  return words ? new RegExp(parseWords(words).map((term) => term.pattern.source).join("|"), "gi") : null;
}

function searchedFacts(call) {
  const names = [call.asked, call.route, `${call.provider ?? ""}/${call.model ?? ""}`, call.caller, call.path];
  return [String(call.status), ...names, call.finish_reason, ...problemsOf(call).flat()].filter(Boolean);
}

function hit(call, text, query) {
  const start = Math.max(text.search(query) - 80, 0);
  const around = (start ? "…" : "") + text.slice(start, start + 240) + (text.length > start + 240 ? "…" : "");
  const title = element("span.faint", {}, titleOf(conversationOf(call)));
  const status = call.status === 200 && "status 200";
  return [
    element("div.hit-title", {}, element("b", {}, `Call ${call.number} `), title),
    callFacts(call, status),
    element("div", {}, highlighted(around, query)),
  ];
}

class Search {
  #terms;
  #query;
  #hits = new Map(); // nodes, by their calls
  #waiting = new Set(); // calls
  #isRunning = false;
  #heading = element("h2", { "aria-live": "polite" });
  #cost = element("div", {});
  #byFacts = element("div.hits", { "data-title": "By status, model or warning" });
  #byText = element("div.hits", { "data-title": "In the text" });
  nodes = [element("header", {}, this.#heading, this.#cost), this.#byFacts, this.#byText];

  constructor(words) {
    this.words = words;
    this.#terms = parseWords(words);
    this.#query = queryOf(words);
    this.add(calls.values());
  }

  /** Calls that are new, or whose cards have gained results. */
  add(list) {
    for (const call of list) this.#waiting.add(call);
  }

  /** Works through the waiting calls, as long as it is shown. */
  async run() {
    if (this.#isRunning) return;
    this.#isRunning = true;
    try {
      while (this.#waiting.size && this.#heading.isConnected) {
        this.#report();
        const batch = [...this.#waiting].slice(0, TURNS_AT_ONCE);
        const cards = await loadCards(batch);
        batch.forEach((call, position) => this.#look(call, cards[position]));
        await new Promise((resolve) => setTimeout(resolve)); // lets the reader type
      }
      this.#report();
    } catch (error) {
      fill(this.#heading, "The search could not be finished");
      showFailure(error);
    }
    this.#isRunning = false;
  }

  #report() {
    const found = [...this.#hits.keys()];
    const isDone = !this.#waiting.size && !isReading;
    fill(this.#heading, isDone ? `Found in ${counted(found.length, "call")}` : `Searching… ${found.length} so far`);
    const tip = 'A call must have every word. Put a phrase in "quotes".';
    fill(this.#cost, found.length ? usageFacts(found) : isDone && remark(tip));
  }

  #look(call, card) {
    if (card.next === call.next) this.#waiting.delete(call);
    const blocks = [...card.sent, ...card.reply, ...(card.original?.reply ?? [])];
    const known = [...searchedFacts(call), card.original?.verdict ?? ""];
    const texts = [...blocks.flatMap((block) => [shownText(block), block.name]), ...card.edits.map((edit) => edit.lines)];
    const ids = [call.id, call.conversation, ...blocks.map((block) => block.call_id)].filter(Boolean);
    const has = (list, term) => list.some((text) => term.pattern.test(text));
    const isFound = (term) => has(known, term) || has(texts, term) || (term.mayBeId && has(ids, term));
    if (this.#hits.has(call) || !this.#terms.every(isFound)) return;
    const isByFacts = this.#terms.every((term) => has(known, term));
    const problem = problemsOf(call).map(([kind, text]) => `${kind}: ${text}`).join(" ");
    const quoted = isByFacts ? problem : [...texts, problem, ...ids].find((text) => holds(text, this.#query));
    const node = link("a.card.hit", { call: call.number, search: this.words }, hit(call, quoted ?? "", this.#query));
    node.id = `hit-${call.number}`;
    node.dataset.number = call.number;
    this.#hits.set(call, node);
    const list = isByFacts ? this.#byFacts : this.#byText;
    let before = list.lastElementChild;
    while (before && Number(before.dataset.number) > call.number) before = before.previousElementSibling;
    if (before) before.after(node);
    else list.prepend(node);
  }
}

function showSearch(words) {
  leaveConversation();
  if (lastSearch?.words !== words) lastSearch = new Search(words);
  fill(byId("main"), lastSearch.nodes);
  scroller().scrollTop = 0;
  return lastSearch.run();
}

function stopTyping() {
  clearTimeout(searchTimer);
  searchTimer = null;
}

/** Typing makes one entry in the browser's history, and emptying the field goes back from it. */
function searchNow() {
  stopTyping();
  const words = byId("search").value.trim();
  const place = placeInAddress();
  const isInHits = Boolean(place.search && !place.call);
  if (words === (isInHits ? place.search : "")) return null;
  if (words) return goTo({ search: words }, isInHits, { isTyped: !isInHits || history.state?.isTyped });
  return history.state?.isTyped ? history.back() : goTo({});
}

function onSearchInput() {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(searchNow, SEARCH_DELAY);
}

// The list of conversations, search, the keyboard, and following a file that grows.

const POLL_INTERVAL = 1000; // milliseconds
const SEARCH_DELAY = 200;
const MAX_HITS = 200;
const NO_CONVERSATION = { title: "Outside any conversation", is_subagent: false };

const calls = new Map(); // by their numbers
const conversations = new Map(); // by their ids
let shown = null; // the conversation in the main area, with its nodes; null during a search
let currentCall = null;
let searchCount = 0;

function conversationOf(call) {
  return conversations.get(call.conversation);
}

function titleOf(conversation) {
  return [conversation.is_subagent && element("span.badge", {}, "subagent"), conversation.title || "(no text)"];
}

function callLink(name, call, query, ...children) {
  const click = (event) => {
    event.preventDefault();
    goToCall(call.number, query);
  };
  return element(name, { href: `#call-${call.number}`, click }, children);
}

function overallFacts(list) {
  const tokens = sum(list, "prompt_tokens") + sum(list, "completion_tokens");
  return facts(counted(list.length, "call"), tokens > 0 && counted(tokens, "token"), totalCost(list));
}

function fillLink(conversation) {
  const warnings = conversation.calls.reduce((total, call) => total + call.warnings.length, 0);
  const errors = conversation.calls.filter((call) => call.error).length;
  fill(
    conversation.link,
    element("span.title", {}, titleOf(conversation)),
    overallFacts(conversation.calls),
    errors > 0 && element("span.badge.error", {}, counted(errors, "error")),
    warnings > 0 && element("span.badge.warning", {}, counted(warnings, "warning")),
  );
}

function addConversation(id, about, firstCall) {
  const conversation = { ...about, id, calls: [] };
  const click = (event) => {
    event.preventDefault();
    showConversation(conversation);
    byId("main").focus({ preventScroll: true });
  };
  conversation.link = element("a", { href: `#call-${firstCall.number}`, click });
  const outsiders = conversations.get(null)?.link.parentNode ?? null; // they stay at the end
  byId("conversations").insertBefore(element("li", {}, conversation.link), outsiders);
  conversations.set(id, conversation);
}

function leaveConversation() {
  shown?.conversation.link.removeAttribute("aria-current");
  turnLoader.disconnect();
  shown = null;
  currentCall = null;
  searchCount += 1;
}

function refreshConversation() {
  fill(shown.summary, conversationSummary(shown.conversation));
  return addCards(shown.cards, shown.conversation.calls);
}

function showConversation(conversation) {
  leaveConversation();
  shown = { conversation, summary: element("section.card", {}), cards: element("div.cards", {}) };
  conversation.link.setAttribute("aria-current", "true");
  const first = conversation.calls[0];
  const about = facts(new Date(first.time).toLocaleString(), first.caller, conversation.id);
  const header = element("header", {}, element("h2", {}, titleOf(conversation)), about);
  fill(byId("main"), header, shown.summary, shown.cards);
  byId("main").scrollTop = 0;
  return refreshConversation();
}

async function goToCall(number, query = null) {
  const call = calls.get(number);
  if (!call) return;
  if (shown?.conversation !== conversationOf(call)) await showConversation(conversationOf(call));
  const card = byId(`card-${number}`);
  if (!card) return;
  currentCall = call;
  history.replaceState(null, "", `#call-${number}`);
  card.focus({ preventScroll: true });
  const turn = card.querySelector(".turn");
  if (turn && (query || !turn.hasChildNodes())) {
    turnLoader.unobserve(turn);
    await showTurns([turn], query);
  }
  if (currentCall !== call) return;
  card.scrollIntoView({ block: "start" });
  card.querySelector("mark")?.scrollIntoView({ block: "nearest" });
}

// Search

function findIn(call, turn, query) {
  const texts = [...turn.sent, ...turn.reply].flatMap((block) => [shownText(block), block.name, block.call_id]);
  texts.push(...turn.edits.map((edit) => edit.lines), ...call.warnings, call.error, call.id, call.model, call.path);
  return texts.find((text) => text && query.test(text));
}

function hit(call, text, query) {
  const start = Math.max(text.search(query) - 80, 0);
  const around = (start ? "…" : "") + text.slice(start, start + 240 + query.source.length);
  const title = element("span.faint", {}, titleOf(conversationOf(call)));
  const heading = element("div", {}, element("b", {}, `Call ${call.number} `), title);
  return callLink("a.card.hit", call, query, heading, element("div", {}, highlighted(around, query)));
}

async function search(words) {
  leaveConversation();
  const thisSearch = searchCount;
  const query = new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const heading = element("h2", { role: "status" }, "Searching…");
  fill(byId("main"), heading);
  const all = [...calls.values()];
  let found = 0;
  for (let start = 0; start < all.length; start += TURNS_AT_ONCE) {
    const batch = all.slice(start, start + TURNS_AT_ONCE);
    const turns = await loadTurns(batch.map((call) => call.number));
    if (thisSearch !== searchCount) return;
    batch.forEach((call, index) => {
      const text = findIn(call, turns[index], query);
      if (!text) return;
      found += 1;
      if (found <= MAX_HITS) byId("main").append(hit(call, text, query));
    });
  }
  fill(heading, `Found in ${counted(found, "call")}`, found > MAX_HITS && `; these are the first ${MAX_HITS}`);
}

function largestConversation() {
  const size = (conversation) => (conversation.id ? conversation.calls.length : 0);
  return [...conversations.values()].reduce((largest, each) => (size(each) > size(largest) ? each : largest));
}

let searchTimer = null;
let beforeSearch = null;

function onSearchInput() {
  clearTimeout(searchTimer);
  beforeSearch = shown?.conversation ?? beforeSearch;
  const words = byId("search").value.trim();
  if (words) searchTimer = setTimeout(() => search(words).catch(showFailure), SEARCH_DELAY);
  else if (!shown && beforeSearch) showConversation(beforeSearch);
}

// The keyboard

function moveCall(step, isWanted = () => true) {
  if (!shown) return;
  const list = shown.conversation.calls;
  const position = list.indexOf(currentCall);
  const ahead = step > 0 ? list.slice(position + 1) : list.slice(0, Math.max(position, 0)).reverse();
  const next = ahead.find(isWanted);
  if (next) goToCall(next.number);
}

function moveConversation(step) {
  const links = [...byId("conversations").querySelectorAll("a")];
  const next = links[links.indexOf(shown?.conversation.link) + step];
  next?.click();
  next?.scrollIntoView({ block: "nearest" });
}

function moveDetails(step) {
  const next = neighbour(detailed, step);
  if (next) openDetails(next);
}

const PAGE_KEYS = {
  "/": () => byId("search").select(),
  j: () => moveCall(1),
  k: () => moveCall(-1),
  w: () => moveCall(1, (call) => problemsOf(call).length),
  "]": () => moveConversation(1),
  "[": () => moveConversation(-1),
};
const DIALOG_KEYS = { j: () => moveDetails(1), k: () => moveDetails(-1), Escape: () => closeDetails() };

function actionFor(event) {
  if (event.metaKey || (event.ctrlKey !== event.altKey)) return null; // both together are AltGr, which types [ and ]
  if (byId("details").open) return DIALOG_KEYS[event.key];
  if (event.target === byId("search")) {
    return ["Enter", "ArrowDown"].includes(event.key) && (() => document.querySelector(".hit")?.focus());
  }
  if (event.key === "Enter" && event.target.matches(".call")) return () => openDetails(currentCall);
  return PAGE_KEYS[event.key];
}

function onKeyDown(event) {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function onFocus(event) {
  const card = event.target.closest(".call");
  if (card) currentCall = calls.get(Number(card.dataset.number));
}

// Loading

function showFailure(error) {
  const isGone = error instanceof TypeError; // as `fetch` reports it
  fill(byId("status"), element("span.badge.error", {}, isGone ? "dragoman view has stopped" : error.message));
}

function forgetRecord() {
  leaveConversation();
  beforeSearch = null;
  for (const each of [calls, conversations, knownTurns]) each.clear();
  for (const id of ["conversations", "totals", "main"]) fill(byId(id));
}

const numberInAddress = () => Number(location.hash.replace("#call-", ""));

function takeIn(overview) {
  const isFirst = !calls.size;
  const grown = new Set();
  for (const call of overview.calls) {
    if (!conversationOf(call)) {
      addConversation(call.conversation, overview.conversations[call.conversation] ?? NO_CONVERSATION, call);
    }
    calls.set(call.number, call);
    conversationOf(call).calls.push(call);
    grown.add(conversationOf(call));
  }
  grown.forEach(fillLink);
  fill(byId("totals"), overallFacts([...calls.values()]));
  if (grown.has(shown?.conversation)) refreshConversation();
  if (overview.calls.some((call) => call.number === numberInAddress())) goToCall(numberInAddress());
  else if (isFirst) showConversation(largestConversation());
}

async function follow(generation) {
  let pause = POLL_INTERVAL;
  try {
    const overview = await source.overview(calls.size, generation);
    if (source.isLive && overview.generation !== generation) forgetRecord();
    generation = overview.generation;
    document.title = `${overview.name} - Dragoman`;
    fill(byId("file"), overview.name);
    if (overview.calls.length) takeIn(overview);
    if (!calls.size) fill(byId("main"), remark("The record has no calls yet. They will appear here as they end."));
    const status = overview.has_more ? "Reading the file…" : "Following the file";
    if (source.isLive && byId("status").textContent !== status) fill(byId("status"), status);
    if (overview.has_more) pause = 0;
  } catch (error) {
    showFailure(error);
  }
  if (source.isLive) setTimeout(() => follow(generation), pause);
}

document.addEventListener("keydown", onKeyDown);
document.addEventListener("focusin", onFocus);
window.addEventListener("hashchange", () => goToCall(numberInAddress()));
byId("search").addEventListener("input", onSearchInput);
follow(0);

// The list of conversations, and following a file that grows.

const POLL_INTERVAL = 1000; // milliseconds
const NO_CONVERSATION = { title: "Outside any conversation", is_subagent: false };

const calls = new Map(); // by their numbers
const conversations = new Map(); // by their ids
let isReading = true; // the file has calls that the page lacks

const callOf = (node) => calls.get(Number(node.dataset.number));
const conversationOf = (call) => conversations.get(call.conversation);
const announce = (...content) => fill(byId("news"), content);

function titleOf(conversation) {
  return [conversation.is_subagent && element("span.badge", {}, "subagent"), conversation.title || "(no text)"];
}

function usageFacts(list, ...before) {
  const tokens = sum(list, "prompt_tokens") + sum(list, "completion_tokens");
  return facts(...before, tokens > 0 && about(list) + counted(tokens, "token"), totalCost(list));
}

const overallFacts = (list) => usageFacts(list, counted(list.length, "call"));

function fillLink(conversation) {
  const warnings = conversation.calls.reduce((total, call) => total + call.warnings.length, 0);
  const errors = conversation.calls.filter((call) => call.error).length;
  fill(
    conversation.link,
    element("span.title", {}, titleOf(conversation)),
    overallFacts(conversation.calls),
    conversation.isNew && element("span.badge.new", {}, "new"),
    errors > 0 && element("span.badge.error", {}, counted(errors, "error")),
    warnings > 0 && element("span.badge.warning", {}, counted(warnings, "warning")),
  );
}

/** The whole list is one stop for the Tab key, and the arrows move within it. */
function selectLink(conversation) {
  byId("conversations").querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  conversation.link.tabIndex = 0;
  conversation.link.setAttribute("aria-current", "true");
  conversation.link.scrollIntoView({ block: "nearest" });
  if (byId("news").querySelector("a")?.hash === conversation.link.hash) announce();
  conversation.isNew = false;
  fillLink(conversation);
}

function addConversation(id, described, firstCall) {
  const place = { conversation: firstCall.number };
  const conversation = { ...described, id, place, calls: [], link: link("a", place), isNew: Boolean(id) && !isReading };
  conversation.link.tabIndex = conversations.size ? -1 : 0;
  const outsiders = conversations.get(null)?.link.parentNode ?? null; // they stay at the end
  byId("conversations").insertBefore(element("li", {}, conversation.link), outsiders);
  conversations.set(id, conversation);
  if (conversation.isNew) announce("New conversation: ", link("a", place, titleOf(conversation)));
}

/** The one with the most calls. Of two that have just begun, a side call has the shorter prompt. */
function mainConversation() {
  const lead = (first, second) =>
    !second.id - !first.id ||
    second.is_subagent - first.is_subagent ||
    first.calls.length - second.calls.length ||
    sum(first.calls, "prompt_tokens") - sum(second.calls, "prompt_tokens");
  return [...conversations.values()].reduce((best, each) => (lead(each, best) > 0 ? each : best));
}

/** Agents begin with look-ups and side calls. The page leaves those by itself, unless the reader chose them. */
function awaitsConversation() {
  if (!shown) return !lastSearch;
  const isTrivial = !shown.conversation.id || shown.conversation.calls.length === 1;
  return !location.hash && isTrivial && shown.conversation !== mainConversation();
}

function showFailure(error) {
  const isGone = error instanceof TypeError; // as `fetch` reports it
  fill(byId("status"), element("span.badge.error", {}, isGone ? "dragoman view has stopped" : error.message));
}

function showDamage({ count, first, is_partial }) {
  const reasons = first.map(([number, reason]) => `Line ${number}: ${reason}.`);
  const sentences = [
    count > 0 && `The totals lack ${counted(count, "line")} that could not be read. ${reasons.slice(0, 3).join(" ")}`,
    is_partial && "The last line is torn or still being written, and the totals lack it.",
  ];
  const text = sentences.filter(Boolean).join(" ");
  if (byId("damage").textContent === text) return;
  fill(byId("damage"), text && element("p.notice.warning", { title: reasons.join("\n") }, text));
}

function forgetRecord() {
  leaveConversation();
  lastSearch = null;
  isReading = true;
  history.replaceState(null, "", location.pathname + location.search);
  for (const each of [calls, conversations, knownTurns]) each.clear();
  for (const id of ["conversations", "totals", "news", "main"]) fill(byId(id));
}

function takeIn(overview) {
  const answered = []; // the calls whose results have come
  for (const call of overview.calls) {
    if (!conversationOf(call)) {
      addConversation(call.conversation, overview.conversations[call.conversation] ?? NO_CONVERSATION, call);
    }
    calls.set(call.number, call);
    conversationOf(call).calls.push(call);
    const previous = calls.get(call.previous);
    if (previous && !previous.next) {
      previous.next = call.number;
      answered.push(previous);
    }
  }
  const grown = new Set(overview.calls.map(conversationOf));
  grown.forEach(fillLink);
  fill(byId("totals"), overallFacts([...calls.values()]));
  lastSearch?.add([...answered, ...overview.calls]);
  if (!grown.has(shown?.conversation)) return;
  refreshConversation();
  showTurns(answered.filter((call) => turnNode(call) && (turnNode(call).hasChildNodes() || isInView(turnNode(call)))));
}

async function follow(generation) {
  let pause = POLL_INTERVAL;
  try {
    const overview = await source.overview(calls.size, generation);
    if (generation && overview.generation !== generation) forgetRecord();
    generation = overview.generation;
    document.title = `${overview.name} - Dragoman`;
    fill(byId("file"), overview.name);
    showDamage(overview.skipped);
    if (overview.calls.length) takeIn(overview);
    const hasChanged = overview.calls.length > 0 || isReading;
    isReading = Boolean(overview.has_more);
    if (!calls.size) fill(byId("main"), remark("The record has no calls yet. They will appear here as they end."));
    else if (hasChanged && (isAwaited || awaitsConversation())) showPlace();
    if (hasChanged) lastSearch?.run();
    const status = isReading ? "Reading the file…" : "Following the file";
    if (source.isLive && byId("status").textContent !== status) fill(byId("status"), status);
    if (isReading) pause = 0;
  } catch (error) {
    showFailure(error);
  }
  if (source.isLive) setTimeout(() => follow(generation), pause);
}

history.scrollRestoration = "manual";
document.addEventListener("keydown", onKeyDown);
document.addEventListener("focusin", onFocus);
document.addEventListener("scroll", onScroll, { capture: true });
window.addEventListener("popstate", () => {
  clearTimeout(rememberTimer);
  byId("details").close();
  showPlace();
});
byId("search").addEventListener("input", onSearchInput);
byId("main").focus({ preventScroll: true });
follow(0);

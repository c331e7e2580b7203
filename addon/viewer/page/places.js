// Where the reader is. The address names it, and its entry in the browser's history keeps how far it was scrolled.
// A place is { conversation }, { call }, { search } or { call, search }. A conversation goes by its first call's number.

const NEARBY_CALLS = 10; // on each side; others are loaded as they scroll into view
const REMEMBER_DELAY = 150; // milliseconds

let shown = null; // the conversation in the main area, with its nodes; null during a search
let currentCall = null;
let moveCount = 0;
let isAwaited = false; // the address names a call that has not been read yet
let rememberTimer = null;

function addressOf(place) {
  const parts = Object.entries(place).map(([name, value]) => `${name}-${encodeURIComponent(String(value).toWellFormed())}`);
  return `#${parts.join("&")}`;
}

function placeInAddress() {
  const fields = new URLSearchParams(location.hash.slice(1).replace(/(^|&)(\w+)-/g, "$1$2="));
  const number = (name) => Number(fields.get(name));
  return { conversation: number("conversation"), call: number("call"), search: fields.get("search")?.trim() };
}

function link(name, place, ...children) {
  const click = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // for a new tab
    event.preventDefault();
    byId("main").focus({ preventScroll: true });
    goTo(place);
  };
  return element(name, { href: addressOf(place), click }, children);
}

// Scrolling

/** On a narrow screen the whole page scrolls. */
const scroller = () => (getComputedStyle(byId("main")).overflowY === "auto" ? byId("main") : document.documentElement);
const topOf = (node) => node.getBoundingClientRect().top;

function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > Math.max(topOf(scroller()), 0) + 16 && top < innerHeight;
}

/** The card that the reader is at. */
function cardInView() {
  const focused = document.activeElement.closest(".card[id]");
  return focused && isInView(focused) ? focused : [...byId("main").querySelectorAll(".card[id]")].find(isInView);
}

/** Cards grow as they load, which must not move what is being read. */
function keepingPlace(change) {
  const card = scroller().scrollTop > 0 && cardInView();
  const top = card && topOf(card);
  change();
  const shift = card?.isConnected ? topOf(card) - top : 0;
  if (Math.abs(shift) >= 1) scroller().scrollTop += shift;
}

function rememberPlace() {
  clearTimeout(rememberTimer);
  if (isAwaited) return;
  const card = cardInView();
  const view = card && { id: card.id, top: topOf(card), hasFocus: card.contains(document.activeElement) };
  const address = location.hash || (shown && addressOf(shown.conversation.place)) || "";
  history.replaceState({ ...history.state, view }, "", address);
}

function onScroll() {
  clearTimeout(rememberTimer);
  rememberTimer = setTimeout(rememberPlace, REMEMBER_DELAY);
}

// Showing a place

function leaveConversation() {
  shown?.conversation.link.removeAttribute("aria-current");
  turnLoader.disconnect();
  shown = null;
  currentCall = null;
}

function refreshConversation() {
  keepingPlace(() => {
    fill(shown.summary, conversationSummary(shown.conversation));
    addCards(shown.cards, shown.conversation.calls);
  });
}

function showConversation(conversation) {
  if (shown?.conversation === conversation) return;
  leaveConversation();
  shown = { conversation, summary: element("section.card", {}), cards: element("div.cards", {}) };
  selectLink(conversation);
  const first = conversation.calls[0];
  const details = facts(new Date(first.time).toLocaleString(), first.caller, conversation.id);
  const header = element("header", {}, element("h2", {}, titleOf(conversation)), details);
  fill(byId("main"), header, shown.summary, shown.cards);
  scroller().scrollTop = 0;
  refreshConversation();
}

function showNearby(call) {
  const members = conversationOf(call).calls;
  const position = members.indexOf(call);
  return showTurns(members.slice(Math.max(position - NEARBY_CALLS, 0), position + NEARBY_CALLS));
}

function revealCall(call) {
  const card = byId(`card-${call.number}`);
  card.scrollIntoView({ block: "start" });
  card.querySelector(":not(.diff span) > mark")?.scrollIntoView({ block: "nearest" });
}

function restoreView({ id, top, hasFocus }) {
  const card = byId(id);
  if (hasFocus) card?.focus({ preventScroll: true });
  if (card) scroller().scrollTop += topOf(card) - top;
}

async function showPlace() {
  const move = ++moveCount;
  const place = placeInAddress();
  const view = history.state?.view;
  const isSearch = place.search && !place.call;
  const number = place.call || place.conversation;
  const viewed = calls.get(Number(view?.id.split("-")[1]));
  isAwaited = isReading && Boolean((number && !calls.has(number)) || (view && !viewed));
  if (isAwaited || !calls.size) return;
  if (!searchTimer && byId("search").value.trim() !== (place.search ?? "")) byId("search").value = place.search ?? "";
  if (number && !calls.has(number)) announce(`The record has no call ${number}.`);
  const call = calls.get(place.call);
  if (isSearch) {
    await showSearch(place.search);
  } else {
    const conversation = calls.has(number) ? conversationOf(calls.get(number)) : mainConversation();
    showConversation(conversation);
    currentCall = call ?? null;
    if (call) {
      byId(`card-${call.number}`).focus({ preventScroll: true });
      revealCall(call);
    } else {
      scroller().scrollTop = 0;
    }
    const marking = call && place.search && showTurns([call], queryOf(place.search));
    await Promise.all([marking, showNearby(viewed ?? call ?? conversation.calls[0])]);
  }
  if (move !== moveCount) return;
  if (document.activeElement === document.body) byId("main").focus({ preventScroll: true });
  if (view) restoreView(view);
  else if (call) revealCall(call);
}

/** With `replaces`, the browser's Back passes over the place that is left. */
function goTo(place, replaces = false, state = {}) {
  stopTyping();
  if (!replaces) rememberPlace();
  const address = addressOf(place);
  history[replaces || address === location.hash ? "replaceState" : "pushState"](state, "", address);
  return showPlace();
}

/** A step within a conversation makes no entry in the history. */
const moveTo = (call) => goTo({ call: call.number }, shown?.conversation === conversationOf(call));

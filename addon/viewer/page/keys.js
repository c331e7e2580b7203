// The keyboard.

const PAGE_SHARE = 0.875; // of the visible height, as browsers scroll
const LINE_HEIGHT = 40; // pixels

const listedConversations = () => [...conversations.values()].sort((first, second) => !first.id - !second.id);

/** Goes on from the card in focus, or from the first in view if the reader has scrolled away. */
function moveCard(step) {
  const cards = [...byId("main").querySelectorAll(".card[id]")];
  const card = cardInView() ?? cards[0];
  const next = card?.contains(document.activeElement) ? cards[cards.indexOf(card) + step] : card;
  if (next && shown) moveTo(callOf(next));
  else if (next) next.focus();
  else if (!shown && step < 0) byId("search").focus();
}

/** Through all conversations, and round to the start. */
function moveToProblem() {
  const all = listedConversations().flatMap((conversation) => conversation.calls);
  const start = currentCall ? all.indexOf(currentCall) + 1 : Math.max(all.indexOf(shown?.conversation.calls[0]), 0);
  const next = [...all.slice(start), ...all.slice(0, start)].find((call) => problemsOf(call).length);
  if (next) moveTo(next);
  else announce("No call has a warning or an error.");
}

function moveConversation(step) {
  const listed = listedConversations();
  const next = listed[listed.indexOf(shown?.conversation) + step];
  if (!next) return;
  const isInList = document.activeElement.closest("nav");
  goTo(next.place);
  (isInList ? next.link : byId("main")).focus({ preventScroll: true });
}

function moveDetails(step) {
  const next = neighbour(detailed, step);
  if (next) openDetails(next);
}

async function goToHits() {
  await searchNow();
  if (document.activeElement === byId("search")) (document.querySelector(".hit") ?? byId("main")).focus();
}

function leaveSearch() {
  byId("search").value = "";
  byId("main").focus({ preventScroll: true });
  searchNow();
}

const scrollDown = (pixels) => scroller().scrollBy(0, pixels);
const PAGING_KEYS = {
  PageDown: () => scrollDown(PAGE_SHARE * scroller().clientHeight),
  PageUp: () => scrollDown(-PAGE_SHARE * scroller().clientHeight),
};
// A browser scrolls only what has the focus.
const OUTSIDE_KEYS = { ...PAGING_KEYS, ArrowDown: () => scrollDown(LINE_HEIGHT), ArrowUp: () => scrollDown(-LINE_HEIGHT) };
const LIST_KEYS = { ...PAGING_KEYS, ArrowDown: () => moveConversation(1), ArrowUp: () => moveConversation(-1) };
const HIT_KEYS = { ArrowDown: () => moveCard(1), ArrowUp: () => moveCard(-1), Escape: leaveSearch };
const FIELD_KEYS = { ...PAGING_KEYS, Enter: goToHits, ArrowDown: goToHits, Escape: leaveSearch };
const DIALOG_KEYS = { j: () => moveDetails(1), k: () => moveDetails(-1), Escape: closeDetails };
const PAGE_KEYS = {
  "/": () => byId("search").select(),
  j: () => moveCard(1),
  k: () => moveCard(-1),
  w: moveToProblem,
  "]": () => moveConversation(1),
  "[": () => moveConversation(-1),
};

function actionFor({ key, target, metaKey, ctrlKey, altKey }) {
  if (metaKey || ctrlKey !== altKey) return null; // both together are AltGr, which types [ and ]
  if (byId("details").open) return DIALOG_KEYS[key];
  if (target === byId("search")) return FIELD_KEYS[key];
  if (key === "Enter" && target.matches(".call")) return () => openDetails(callOf(target));
  if (target.closest("nav")) return PAGE_KEYS[key] ?? LIST_KEYS[key];
  return PAGE_KEYS[key] ?? (!shown && HIT_KEYS[key] || !target.closest("main") && OUTSIDE_KEYS[key]);
}

function onKeyDown(event) {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function onFocus(event) {
  const card = event.target.closest(".call");
  if (card) currentCall = callOf(card);
}

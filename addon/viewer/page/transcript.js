// One conversation: its totals, its problems, and a card for each call.

const OPEN_PROBLEMS = 5;
const UPGRADE_REQUIRED = 426;

const turnLoader = new IntersectionObserver(
  (entries) => showTurns(entries.filter((entry) => entry.isIntersecting).map((entry) => callOf(entry.target))),
  { rootMargin: "600px", scrollMargin: "600px" },
);

function destination(call) {
  if (call.status === UPGRADE_REQUIRED) return "a WebSocket was declined, so that the app uses HTTP";
  if (!call.route) return [call.asked ?? call.model, call.provider].filter(Boolean).join(" ");
  const target = `${call.provider}/${call.model}`;
  return [target, call.model].includes(call.asked) ? target : `${call.asked} → ${target}`;
}

function answerFacts(call, before = [], after = []) {
  const cached = call.cached_tokens ? ` (${grouped(call.cached_tokens)} cached)` : "";
  const hasUsage = call.prompt_tokens !== null;
  return facts(
    ...before,
    call.status !== 200 && `status ${call.status}`,
    destination(call),
    hasUsage && `${about([call])}${grouped(call.prompt_tokens)} in${cached}`,
    hasUsage && `${about([call])}${grouped(call.completion_tokens ?? 0)} out`,
    call.cost !== null && about([call]) + dollars(call.cost),
    duration(call.total_ms),
    call.finish_reason,
    ...after,
  );
}

function callFacts(call, ...more) {
  const time = new Date(call.time).toLocaleTimeString([], { hour12: false });
  return answerFacts(call, [time, !call.conversation && call.path], more);
}

function problemsOf(call) {
  return [...(call.error ? [["error", call.error]] : []), ...call.warnings.map((text) => ["warning", text])];
}

function callCard(call) {
  const turn = call.conversation && element("div.turn", { "data-number": call.number });
  if (turn) turnLoader.observe(turn);
  const earlier = call.departure && [" ", link("a", { call: call.previous }, `Go to call ${call.previous}`)];
  return element(
    "article.card.call",
    { id: `card-${call.number}`, tabindex: -1, "data-number": call.number, "aria-label": `Call ${call.number}` },
    element(
      "header",
      {},
      element("h3", {}, `Call ${call.number}`),
      element("span.badge.aside", {}, "on another branch"),
      callFacts(call),
      element("button", { click: () => openDetails(call), "aria-label": `Details of call ${call.number}` }, "Details"),
    ),
    problemsOf(call).map(([kind, text]) => notice("p", kind, text)),
    call.departure && element("p.notice.departure", {}, call.departure, earlier),
    turn,
  );
}

/** Adds the cards that `list` lacks, and leaves the others as the reader has them. */
function addCards(list, members) {
  for (const call of members.slice(list.childElementCount)) list.append(callCard(call));
  const lineage = new Set();
  for (let call = members.at(-1); call; call = calls.get(call.previous)) lineage.add(call);
  for (const card of list.children) {
    const call = callOf(card);
    card.classList.toggle("abandoned", Boolean(call.conversation) && !lineage.has(call));
  }
}

function totals(calls) {
  const prompt = sum(calls, "prompt_tokens");
  const cached = sum(calls, "cached_tokens");
  const ifCounted = (text) => (calls.some((call) => call.prompt_tokens !== null) ? text : "unknown");
  const figures = {
    Calls: grouped(calls.length),
    "Tokens in": ifCounted(about(calls) + grouped(prompt)),
    Cached: ifCounted(`${grouped(cached)} (${Math.round((100 * cached) / (prompt || 1))}%)`),
    "Tokens out": ifCounted(about(calls) + grouped(sum(calls, "completion_tokens"))),
    Cost: totalCost(calls) ?? "unknown",
    Time: duration(sum(calls, "total_ms")),
    "Ended with": calls.at(-1).error ? "an error" : (calls.at(-1).finish_reason ?? "-"),
  };
  const figure = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl.totals", {}, Object.entries(figures).map(figure));
}

function conversationSummary(conversation) {
  const problems = conversation.calls.flatMap((call) => problemsOf(call).map((problem) => [call, ...problem]));
  const item = ([call, kind, text]) => notice("li", kind, text, link("a", { call: call.number }, `Call ${call.number}`), " ");
  const list = (some) => element("ul.problems", {}, some.map(item));
  const estimated = conversation.calls.filter((call) => call.usage_is_estimate).length;
  const rest = problems.slice(OPEN_PROBLEMS);
  return [
    totals(conversation.calls),
    estimated > 0 && remark(`The tokens of ${counted(estimated, "call")} are estimated, since the provider's count never came.`),
    chart(conversation.calls),
    list(problems.slice(0, OPEN_PROBLEMS)),
    rest.length > 0 && folded(`${grouped(rest.length)} more`, () => list(rest)),
  ];
}

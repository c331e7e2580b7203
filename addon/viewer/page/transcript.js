// One conversation: its totals, its problems, and a card for each call with what that call added.

const SAFE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const ROLE_NAMES = { system: "System", user: "User", assistant: "Assistant", tool: "Tool" };
const EAGER_TURNS = 20; // later ones are loaded as they scroll into view
const OPEN_PROBLEMS = 5;
const MAX_OPEN_CONTEXT = 200; // characters
const UPGRADE_REQUIRED = 426;

function preview(text) {
  const start = text.slice(0, 200).replace(/\s+/g, " ");
  const openingTag = start.match(/^<[^>]+>/)?.[0];
  return `${grouped(text.length)} characters: ${openingTag ?? start}`;
}

/** Agents put text of their own into the user's turn, between tags or under this heading. */
const INJECTED_TEXT = /^\s*(<([\w-]+)[ >][^]*<\/\2>\s*$|# AGENTS\.md )/;

/** Agents send a system prompt, and what they add to the user's words, in many parts. Each run becomes one block. */
function withContextJoined(blocks) {
  const joined = [];
  for (const block of blocks) {
    const isContext = block.kind === "text" && (block.role === "system" || isInjected(block));
    const last = joined.at(-1);
    if (isContext && last?.isContext && last.role === block.role) last.text += `\n\n${block.text}`;
    else joined.push({ ...block, isContext });
  }
  return joined;
}

function isInjected(block) {
  return block.role === "user" && INJECTED_TEXT.test(block.text);
}

/** Each argument on its own line, with a text's real line breaks. */
function readableArguments(text) {
  const fields = parsedOrNull(text);
  if (fields?.constructor !== Object || !Object.keys(fields).length) return text;
  const line = ([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
  return Object.entries(fields).map(line).join("\n");
}

function shownText(block) {
  if (block.kind === "image") return "";
  return block.kind === "call" ? readableArguments(block.text) : block.text;
}

function foldedText(text, query) {
  return folded(preview(text), () => element("pre", {}, highlighted(text, query)), Boolean(query?.test(text)));
}

/** A label, and what stands beside it. */
function blockContent(block, query) {
  const role = ROLE_NAMES[block.role] ?? block.role;
  const name = element("div.tool-name", { title: block.call_id || null }, block.name);
  switch (block.kind) {
    case "text": {
      const isFolded = block.isContext && block.text.length > MAX_OPEN_CONTEXT;
      return [role, isFolded ? foldedText(block.text, query) : excerpt("div.prose", block.text, query)];
    }
    case "thinking":
      return ["Thinking", excerpt("div.prose.thinking", block.text || "(not disclosed)", query)];
    case "call":
      return ["Tool call", name, excerpt("pre", shownText(block) || "(no arguments)", query)];
    case "result":
      return [
        block.failed ? "Failed result" : "Result",
        name,
        block.text && excerpt(block.failed ? "pre.error" : "pre", block.text, query),
      ];
    case "image":
      if (SAFE_IMAGE.test(block.text)) return ["Image", element("img", { src: block.text, alt: `Sent as ${role}` })];
      return ["Image", excerpt("pre", block.text, query)]; // an address is shown, and never fetched
    default:
      return [role, name, foldedText(block.text, query)];
  }
}

function row(label, ...content) {
  return element("div.block", {}, element("div.who", {}, label), element("div", {}, content));
}

async function showTurns(nodes, query = null) {
  try {
    const turns = await loadTurns(nodes.map((node) => Number(node.dataset.number)));
    turns.forEach((turn, index) => {
      const rows = (blocks) => blocks.map((block) => row(...blockContent(block, query)));
      const edits = turn.edits.map((edit) =>
        row("System", folded(`${edit.place} has changed`, () => diff(edit.lines), edit.lines.length < EXCERPT_LENGTH)),
      );
      const reply = turn.reply.length ? rows(turn.reply) : row("Assistant", element("span.faint", {}, "No output"));
      const cut = turn.is_cut && row("Request", remark("The record has only its start; see max_record_size."));
      fill(nodes[index], cut, edits, rows(withContextJoined(turn.sent)), element("div.reply", {}, reply));
    });
  } catch (error) {
    for (const node of nodes) fill(node, notice("p", "error", `It could not be loaded: ${error.message}`));
  }
}

const turnLoader = new IntersectionObserver(
  (entries) => {
    const nodes = entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target);
    for (const node of nodes) turnLoader.unobserve(node);
    showTurns(nodes);
  },
  { rootMargin: "600px", scrollMargin: "600px" },
);

function destination(call) {
  if (call.status === UPGRADE_REQUIRED) return "a WebSocket was declined, so that the app uses HTTP";
  if (!call.route) return [call.asked ?? call.model, call.provider].filter(Boolean).join(" ");
  const target = `${call.provider}/${call.model}`;
  return [target, call.model].includes(call.asked) ? target : `${call.asked} → ${target}`;
}

function callFacts(call, ...more) {
  const about = call.usage_is_estimate ? "about " : "";
  const cached = call.cached_tokens ? ` (${grouped(call.cached_tokens)} cached)` : "";
  const hasUsage = call.prompt_tokens !== null;
  return facts(
    new Date(call.time).toLocaleTimeString([], { hour12: false }),
    !call.conversation && call.path,
    call.status !== 200 && `status ${call.status}`,
    destination(call),
    hasUsage && `${about}${grouped(call.prompt_tokens)} in${cached}`,
    hasUsage && `${grouped(call.completion_tokens ?? 0)} out`,
    call.cost !== null && dollars(call.cost),
    duration(call.total_ms),
    call.finish_reason,
    ...more,
  );
}

function problemsOf(call) {
  return [...(call.error ? [["error", call.error]] : []), ...call.warnings.map((text) => ["warning", text])];
}

function callCard(call, position) {
  const turn = call.conversation && element("div.turn", { "data-number": call.number });
  if (turn && position >= EAGER_TURNS) turnLoader.observe(turn);
  return element(
    "article.card.call",
    { id: `card-${call.number}`, tabindex: -1, "data-number": call.number, "aria-label": `Call ${call.number}` },
    element(
      "header",
      {},
      element("h3", {}, `Call ${call.number}`),
      callFacts(call),
      element("button", { click: () => openDetails(call), "aria-label": `Details of call ${call.number}` }, "Details"),
    ),
    problemsOf(call).map(([kind, text]) => notice("p", kind, text)),
    turn,
  );
}

/** Adds the cards that `list` lacks, and leaves the others as the reader has them. */
async function addCards(list, calls) {
  const known = list.childElementCount;
  const cards = calls.slice(known).map((call, index) => callCard(call, known + index));
  for (const card of cards) list.append(card);
  const eager = cards.slice(0, Math.max(EAGER_TURNS - known, 0));
  await showTurns(eager.flatMap((card) => [...card.querySelectorAll(".turn")]));
}

function totals(calls) {
  const prompt = sum(calls, "prompt_tokens");
  const cached = sum(calls, "cached_tokens");
  const ifCounted = (text) => (calls.some((call) => call.prompt_tokens !== null) ? text : "unknown");
  const figures = {
    Calls: grouped(calls.length),
    "Tokens in": ifCounted(grouped(prompt)),
    Cached: ifCounted(`${grouped(cached)} (${Math.round((100 * cached) / (prompt || 1))}%)`),
    "Tokens out": ifCounted(grouped(sum(calls, "completion_tokens"))),
    Cost: totalCost(calls) ?? "unknown",
    Time: duration(sum(calls, "total_ms")),
    "Ended with": calls.at(-1).error ? "an error" : (calls.at(-1).finish_reason ?? "-"),
  };
  const figure = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl.totals", {}, Object.entries(figures).map(figure));
}

function conversationSummary(conversation) {
  const problems = conversation.calls.flatMap((call) => problemsOf(call).map((problem) => [call, ...problem]));
  const item = ([call, kind, text]) => notice("li", kind, text, callLink("a", call, null, `Call ${call.number}`), " ");
  const list = (some) => element("ul.problems", {}, some.map(item));
  const rest = problems.slice(OPEN_PROBLEMS);
  return [
    totals(conversation.calls),
    chart(conversation.calls),
    list(problems.slice(0, OPEN_PROBLEMS)),
    rest.length > 0 && folded(`${grouped(rest.length)} more`, () => list(rest)),
  ];
}

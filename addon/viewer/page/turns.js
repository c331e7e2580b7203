// What a call added to its conversation, as rows. A tool's result is shown under the call that it answers.

const SAFE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const ROLE_NAMES = { system: "System", user: "User", assistant: "Assistant", tool: "Tool" };
const MAX_OPEN_CONTEXT = 200; // characters

function preview(text) {
  const start = text.slice(0, 200).replace(/\s+/g, " ");
  const openingTag = start.match(/^<[^>]+>/)?.[0];
  return `${grouped(text.length)} characters: ${openingTag ?? start}`;
}

/** Agents send a system prompt, and what they add to the user's words, in many parts. Each run becomes one block. */
function withContextJoined(blocks) {
  const joined = [];
  for (const block of blocks) {
    const last = joined.at(-1);
    if (block.is_context && last?.is_context && last.role === block.role) last.text += `\n\n${block.text}`;
    else joined.push({ ...block });
  }
  return joined;
}

/** Each argument on its own line, with a text's real line breaks. A text that reads as another type keeps its quotes. */
function readableArguments(text) {
  const fields = parsedOrNull(text);
  if (!isContainer(fields) || Array.isArray(fields) || !Object.keys(fields).length) return text;
  const isBare = (value) => typeof value === "string" && !/^(-?[\d.]*|true|false|null)$/.test(value);
  const line = ([name, value]) => `${name}: ${isBare(value) ? value : JSON.stringify(value)}`;
  return Object.entries(fields).map(line).join("\n");
}

function shownText(block) {
  if (block.kind === "image") return "";
  if (block.kind === "call") return visible(block.free_form ? block.text : readableArguments(block.text));
  return plain(block.text);
}

function foldedText(text, query) {
  return folded(preview(text), () => element("pre", {}, highlighted(text, query)), holds(text, query));
}

/** A label, and what stands beside it. */
function blockContent(block, query) {
  const role = ROLE_NAMES[block.role] ?? block.role;
  const name = element("div.tool-name", { title: block.call_id || null }, highlighted(block.name, query));
  const text = shownText(block);
  switch (block.kind) {
    case "text": {
      const isFolded = block.is_context && text.length > MAX_OPEN_CONTEXT;
      return [role, isFolded ? foldedText(text, query) : excerpt("div.prose", text, query)];
    }
    case "thinking":
      return ["Thinking", excerpt("div.prose.thinking", text || "(not disclosed)", query)];
    case "call":
      return [block.isEarlier ? "Earlier call" : "Tool call", name, excerpt("pre", text || "(no arguments)", query)];
    case "result":
      return [
        block.failed ? "Failed result" : "Result",
        !block.name && remark(`Of a call that is not in the history ${block.call_id}`),
        excerpt(block.failed ? "pre.error" : "pre", text || "(empty)", query),
      ];
    case "image":
      if (SAFE_IMAGE.test(block.text)) return ["Image", element("img", { src: block.text, alt: `Sent as ${role}` })];
      return ["Image", excerpt("pre", block.text, query)]; // an address is shown, and never fetched
    default:
      return [role, name, foldedText(text, query)];
  }
}

function row(kind, label, ...content) {
  return element(`div.block.${kind}`, {}, element("div.who", {}, label), element("div", {}, content));
}

/** A result that stands apart from its call brings that call along. */
function rows(blocks, query) {
  const complete = blocks.flatMap((block) => (block.call ? [{ ...block.call, isEarlier: true }, block] : block));
  return complete.map((block) => row(`is-${block.kind}`, ...blockContent(block, query)));
}

/** Divides what a call sent: the results for each tool call of the reply before it, and the rest. */
function divideResults(reply, sent) {
  const results = new Map();
  const waiting = Map.groupBy(reply.filter((block) => block.kind === "call"), identity);
  const rest = [];
  let target = rest;
  for (const block of sent) {
    if (block.kind === "result" || block.role !== "tool") {
      const call = block.call && waiting.get(identity(block.call))?.shift();
      target = call ? results.set(call, []).get(call) : rest;
    }
    target.push(target === rest ? block : { ...block, call: null });
  }
  return { results, rest };
}

/** A rerun runs no tool, so the history goes on from the original's answer. */
const continued = (turn) => turn.original ?? turn;
const identity = (call) => `${call.call_id} ${call.name} ${shownText(call)}`;

/** What the calls' cards show. Each needs the turn before it, and that of `next`, the first call that goes on from it. */
async function loadCards(list) {
  const numbers = new Set(list.flatMap((call) => [call.previous, call.number, call.next]).filter(Boolean));
  const nexts = list.map((call) => call.next); // more may come while this waits
  await loadTurns([...numbers]);
  return list.map((call, position) => {
    const turn = knownTurns.get(call.number);
    const isNext = calls.get(call.previous)?.next === call.number;
    const { rest } = divideResults(isNext ? continued(knownTurns.get(call.previous)).reply : [], turn.sent);
    const { results } = divideResults(continued(turn).reply, knownTurns.get(nexts[position])?.sent ?? []);
    const withResults = (reply) => reply.flatMap((block) => [block, ...(results.get(block) ?? [])]);
    const original = turn.original && { ...turn.original, reply: withResults(turn.original.reply) };
    return { ...turn, call, original, sent: withContextJoined(rest), reply: withResults(turn.reply), next: nexts[position] };
  });
}

function replyRows(blocks, query) {
  return blocks.length ? rows(blocks, query) : row("", "Assistant", element("span.faint", {}, "No output"));
}

function comparison(card, query) {
  const side = (title, { call, reply }, ...more) =>
    element(
      "section",
      { "aria-label": title },
      element("h4", {}, title, " ", more),
      answerFacts(call),
      call.error && notice("p", "error", call.error),
      replyRows(reply, query),
    );
  return element(
    "div.reply.comparison",
    {},
    side("Original", card.original, element("span.badge", {}, `call ${card.original.call.number}`)),
    side("Rerun", card, element("span.badge", {}, card.original.verdict)),
  );
}

function turnContent(card, query) {
  const editRow = (edit) => {
    const isOpen = edit.lines.length < EXCERPT_LENGTH || holds(edit.lines, query);
    return row("", "System", folded(`${edit.place} has changed`, () => diff(edit), isOpen));
  };
  return [
    card.is_cut && row("", "Request", remark("It is not whole in the record.")),
    card.edits.map(editRow),
    rows(card.sent, query),
    card.original ? comparison(card, query) : element("div.reply", {}, replyRows(card.reply, query)),
  ];
}

const turnNode = (call) => byId(`card-${call.number}`)?.querySelector(".turn");

/** Fills the calls' cards. One that is up to date stays as the reader has it, unless `query` is to be marked. */
async function showTurns(list, query = null) {
  const wanted = list.filter(turnNode);
  const nodes = wanted.map(turnNode);
  for (const node of nodes) turnLoader.unobserve(node);
  try {
    const cards = await loadCards(wanted);
    keepingPlace(() =>
      cards.forEach((card, position) => {
        const node = nodes[position];
        const next = card.next ?? 0;
        if (!query && node.hasChildNodes() && Number(node.dataset.next) >= next) return;
        node.dataset.next = next;
        fill(node, turnContent(card, query));
      }),
    );
  } catch (error) {
    for (const node of nodes) fill(node, notice("p", "error", `It could not be loaded: ${error.message}`));
  }
}

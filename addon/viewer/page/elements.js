// Small builders and formats. Recorded text only ever becomes a text node: nothing here parses HTML.

const EXCERPT_LINES = 10;
const EXCERPT_LENGTH = 900;
const MAX_DIFF_LINES = 2000;
const MAX_MARKS = 200; // in one text
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B]|[78=>M])/g;

/** `name` is a tag with any classes, as in "p.faint". Children that are null, false or "" are left out. */
function element(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key, value);
    else if (value !== null) node.setAttribute(key, value);
  }
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

const byId = (id) => document.getElementById(id);
const sum = (calls, field) => calls.reduce((total, call) => total + (call[field] ?? 0), 0);
const grouped = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const dollars = (amount) => `$${amount.toFixed(amount > 0 && amount < 0.001 ? 6 : amount < 10 ? 4 : 2)}`;
const about = (calls) => (calls.some((call) => call.usage_is_estimate) ? "about " : "");
const remark = (text) => element("p.faint", {}, text);
const facts = (...texts) => element("span.facts", {}, texts.map((text) => text && element("span", {}, text)));

/** Null if no call has a price. An unknown price is never shown as zero. */
function totalCost(calls) {
  const used = calls.filter((call) => call.prompt_tokens !== null);
  const priced = used.filter((call) => call.cost !== null);
  if (!priced.length) return null;
  return (priced.length < used.length ? "at least " : about(priced)) + dollars(sum(priced, "cost"));
}

/** Control characters as their symbols, since fonts have only boxes for them. */
const visible = (text) => text.replace(/[\0-\x08\x0b-\x1f]/g, (code) => String.fromCharCode(0x2400 + code.charCodeAt(0)));

/** Without a terminal's codes for colours, links and the cursor. */
const plain = (text) => visible(text.replace(TERMINAL_CODE, "").replace(/\r\n?/g, "\n"));

const holds = (text, query) => Boolean(query) && text.search(query) >= 0;

/** `spans` are starts and ends, in their order. `slice` gives a part of the text. */
function marked(slice, spans) {
  const parts = [];
  let done = 0;
  for (const [start, end] of spans.slice(0, MAX_MARKS)) {
    if (end > start) parts.push(slice(done, start), element("mark", {}, slice(start, end)));
    else parts.push(slice(done, end));
    done = end;
  }
  return [...parts, slice(done)];
}

function highlighted(text, query) {
  const spans = query ? [...text.matchAll(query)].map((found) => [found.index, found.index + found[0].length]) : [];
  return marked((start, end) => text.slice(start, end), spans);
}

/** The start of a long text, and a button for the rest. */
function excerpt(name, text, query) {
  const start = text.slice(0, EXCERPT_LENGTH).split("\n", EXCERPT_LINES).join("\n");
  if (text.length - start.length < 80 || holds(text, query)) return element(name, {}, highlighted(text, query));
  const node = element(name, { tabindex: -1 });
  const showAll = () => fill(node, text).focus({ preventScroll: true });
  const label = `Show all ${grouped(text.length)} characters`;
  return fill(node, start, "…\n", element("button.more", { click: showAll }, label));
}

/** Its content is built when it is first opened. */
function folded(summary, build, isOpen = false) {
  const node = element("details", {}, element("summary", {}, summary));
  const complete = () => node.childElementCount === 1 && node.append(build());
  node.addEventListener("toggle", complete);
  if (isOpen) complete();
  node.open = isOpen;
  return node;
}

/** A warning or an error. Its quotations stand between backticks. */
function notice(tag, kind, text, ...before) {
  const parts = text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
  const isBalanced = parts.length % 2 === 1;
  return element(`${tag}.notice.${kind}`, {}, before, isBalanced ? parts : text);
}

function diffLine(line, spans) {
  const kind = { "+": "added", "-": "removed", "@": "faint" }[line[0]] ?? "";
  if (!spans) return element(`span.${kind}`, {}, visible(line));
  const characters = [...line.slice(2)]; // the spans count code points
  const slice = (start, end) => visible(characters.slice(start, end).join(""));
  return element(`span.${kind}`, {}, line.slice(0, 2), marked(slice, spans));
}

function diff(difference) {
  const lines = source.text(difference.lines).split("\n");
  const shown = lines.slice(0, MAX_DIFF_LINES).map((line, position) => diffLine(line, difference.changed[position]));
  return element("pre.diff", {}, shown, visible(lines.slice(MAX_DIFF_LINES).join("\n")));
}

const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

/** Numbers keep their digits, which JavaScript would round. Where a browser cannot do that, the text stays unparsed. */
function parsedOrNull(text) {
  if (!JSON.rawJSON && /\d{16}/.test(text)) return null;
  const exact = (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value) ? JSON.rawJSON(context.source) : value;
  try {
    return JSON.parse(text, exact);
  } catch {
    return null;
  }
}

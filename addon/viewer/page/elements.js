// Small builders and formats. Recorded text only ever becomes a text node: nothing here parses HTML.

const EXCERPT_LINES = 10;
const EXCERPT_LENGTH = 900;
const MAX_DIFF_LINES = 2000;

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
const remark = (text) => element("p.faint", {}, text);
const facts = (...texts) => element("span.facts", {}, texts.map((text) => text && element("span", {}, text)));

/** Null if no call has a price. An unknown price is never shown as zero. */
function totalCost(calls) {
  const used = calls.filter((call) => call.prompt_tokens !== null);
  const priced = used.filter((call) => call.cost !== null);
  if (!priced.length) return null;
  return (priced.length < used.length ? "at least " : "") + dollars(sum(priced, "cost"));
}

/** With the first place that holds `query` marked. */
function highlighted(text, query) {
  const start = query ? text.search(query) : -1;
  if (start < 0) return [text];
  const end = start + text.match(query)[0].length;
  return [text.slice(0, start), element("mark", {}, text.slice(start, end)), text.slice(end)];
}

/** The start of a long text, and a button for the rest. */
function excerpt(name, text, query) {
  const start = text.slice(0, EXCERPT_LENGTH).split("\n", EXCERPT_LINES).join("\n");
  if (text.length - start.length < 80 || query?.test(text)) return element(name, {}, highlighted(text, query));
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

function diff(text) {
  const kinds = { "+": "added", "-": "removed" };
  const lines = text.split("\n");
  const shown = lines.slice(0, MAX_DIFF_LINES).map((line) => element(`span.${kinds[line[0]] ?? ""}`, {}, line));
  return element("pre.diff", {}, shown, lines.slice(MAX_DIFF_LINES).join("\n"));
}

function parsedOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// One call in full: its four messages, its rendered prompt, its changes, and its difference from the call before.

const SIDES = ["From the client", "To the provider", "From the provider", "To the client"];
const MAX_INLINE_LENGTH = 60;
const MAX_OPEN_DEPTH = 6;
const OPEN_LAST_ITEMS = 2; // of a list, since a history's news is at its end
const FOLDED_FIELDS = ["tools", "toolConfig", "system", "systemInstruction"];
const MAX_CHILDREN = 500;
const FIRST_WORDS = /"(?:text|content|output|thinking|description)":"((?:[^"\\]|\\.){1,200})/;

let detailed = null; // the call in the dialog
let selectedTab = 0;

/** What tells one message, block or tool from its neighbours. Their JSON mostly begins alike. */
function gist(value, inline) {
  const labels = [value.role ?? value.type, value.name ?? value.function?.name];
  const words = inline.match(FIRST_WORDS)?.[1];
  if (Array.isArray(value) || !labels.some((label) => typeof label === "string")) return inline.slice(0, 200);
  return [...labels, words].filter((text) => typeof text === "string").join(" · ");
}

/** JSON as folding lines, with a text's real line breaks. */
function tree(label, value, depth, isOpen) {
  const key = element("span.key", {}, `${label}: `);
  if (typeof value === "string") return element("div", {}, key, excerpt("span", plain(value) || '""', null));
  const inline = JSON.stringify(value);
  if (!isContainer(value) || inline.length <= MAX_INLINE_LENGTH) return element("div", {}, key, inline);
  const size = Array.isArray(value) ? `${counted(value.length, "item")} ` : "";
  const summary = [key, size, element("span.preview", {}, gist(value, inline))];
  return folded(summary, () => element("div.nested", {}, branches(value, depth + 1)), isOpen && depth < MAX_OPEN_DEPTH);
}

function branches(value, depth, start = 0) {
  const entries = Object.entries(value);
  const end = start + MAX_CHILDREN;
  const nodes = entries.slice(start, end).map(([label, child], index) => {
    const isRecent = start + index >= entries.length - OPEN_LAST_ITEMS;
    const isOpen = Array.isArray(value) ? isRecent : !FOLDED_FIELDS.includes(label);
    return tree(label, child, depth, isOpen);
  });
  if (end < entries.length) {
    nodes.push(folded(`${grouped(entries.length - end)} more`, () => element("div", {}, branches(value, depth, end))));
  }
  return nodes;
}

function messageBody(message) {
  const body = source.text(message.body);
  const raw = () => element("pre", {}, body);
  if (message.assembled !== null) {
    return [folded("Every event", raw), element("pre", {}, plain(source.text(message.assembled)))];
  }
  const value = parsedOrNull(body);
  if (!isContainer(value)) return excerpt("pre", body, null);
  return [folded("The body as it was", raw), element("div.tree", {}, branches(value, 0))];
}

function messageSection({ title, note, message }) {
  return element(
    "section",
    {},
    element("h3", {}, title),
    note && notice("p", "error", note),
    message && [
      element("pre.faint", {}, message.first_line),
      folded("Headers", () => element("pre", {}, source.text(message.headers))),
      message.omitted_bytes > 0 &&
        notice("p", "warning", `${grouped(message.omitted_bytes)} more bytes are not in the record.`),
      messageBody(message),
    ],
  );
}

function messagesPanel(details) {
  const columns = SIDES.map((side, index) => {
    const sections = details.sections.filter((section) => section.side === index);
    const content = sections.length ? sections : [{ title: `${side}: nothing` }];
    return element("div.column", { tabindex: 0, role: "group", "aria-label": side }, content.map(messageSection));
  });
  return element("div.columns", {}, columns);
}

const padded = (...children) => element("div.padded", {}, children);

function promptPanel(details) {
  const prompt = source.text(details.prompt);
  if (prompt) return padded(element("pre", {}, visible(prompt)));
  return padded(remark("Dragoman rendered no prompt for this call. The four messages show what the provider got."));
}

function changesPanel(details) {
  const changes = Object.entries(details.changed).map(([name, reason]) => [
    element("dt", {}, name),
    element("dd", {}, reason),
  ]);
  return padded(
    changes.length ? element("dl", {}, changes) : remark("No field was dropped or altered."),
    details.rules.length > 0 && remark(`Rules that applied: ${details.rules.join(", ")}`),
  );
}

function differencePanel(details, call, turn) {
  if (call.previous === null) return padded(remark("No call comes before this one in its conversation."));
  const edits = details.differences.map((each) => [element("h3", {}, each.place), diff(each)]);
  const added = rows(withContextJoined(turn.sent), null);
  return padded(
    edits.length ? edits : remark(`Nothing that call ${call.previous} sent has changed.`),
    element("h3", {}, `New since call ${call.previous} and its reply`),
    added.length ? added : remark("Nothing."),
  );
}

function tabs(details, call, turn) {
  const changeCount = Object.keys(details.changed).length;
  const panels = [
    ["Four messages", messagesPanel],
    ["Rendered prompt", promptPanel],
    [changeCount ? `Changes (${changeCount})` : "Changes", changesPanel],
    ["Difference", differencePanel],
  ];
  const panel = element("div", { role: "tabpanel", tabindex: 0 });
  const buttons = panels.map(([name], index) => element("button", { role: "tab", click: () => select(index) }, name));

  function select(index) {
    selectedTab = index;
    buttons.forEach((button, each) => {
      button.setAttribute("aria-selected", each === index);
      button.tabIndex = each === index ? 0 : -1;
    });
    panel.setAttribute("aria-label", panels[index][0]);
    fill(panel, panels[index][1](details, call, turn));
  }

  function keydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    select((selectedTab + step + panels.length) % panels.length);
    buttons[selectedTab].focus();
  }

  select(selectedTab);
  return [element("div", { role: "tablist", keydown }, buttons), panel];
}

function neighbour(call, step) {
  const calls = conversationOf(call).calls;
  return calls[calls.indexOf(call) + step];
}

function detailsHeader(call) {
  const stepButton = (label, step) => {
    const other = neighbour(call, step);
    return element("button", { click: () => openDetails(other), disabled: other ? null : "" }, label);
  };
  const close = element("button", { click: closeDetails }, "Close");
  return element(
    "header",
    {},
    element("h2", { id: "details-title" }, `Call ${call.number}`),
    callFacts(call, call.caller, call.id),
    element("div.actions", {}, stepButton("Previous", -1), stepButton("Next", 1), close),
  );
}

async function openDetails(call) {
  const dialog = byId("details");
  detailed = call;
  let content;
  try {
    const [details, [turn]] = await Promise.all([source.details(call.number), loadTurns([call.number])]);
    content = tabs(details, call, turn);
  } catch (error) {
    content = padded(notice("p", "error", `It could not be loaded: ${error.message}`));
  }
  if (detailed !== call) return;
  fill(dialog, detailsHeader(call), content);
  if (!dialog.open) dialog.showModal();
  dialog.querySelector('[aria-selected="true"]')?.focus();
}

/** Returns to the call at once. The dialog's `close` event comes late, and would undo a key pressed meanwhile. */
function closeDetails() {
  byId("details").close();
  if (detailed === currentCall) byId(`card-${detailed.number}`).focus({ preventScroll: true });
  else moveTo(detailed);
}

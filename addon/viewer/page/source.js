// Where the data comes from: elements of this page, or the server of `dragoman view`.

class EmbeddedSource {
  isLive = false;
  #pieces = null;

  #read(id) {
    return JSON.parse(byId(id).textContent);
  }

  /** A long text is stored as runs of pieces that calls share. */
  text(packed) {
    if (typeof packed === "string") return packed;
    this.#pieces ??= [...document.querySelectorAll('script[id^="pieces-"]')].flatMap((node) => this.#read(node.id));
    return packed.map(([first, count]) => this.#pieces.slice(first, first + count).join("")).join("");
  }

  async overview() {
    return this.#read("overview");
  }

  async turns(numbers) {
    return numbers.map((number) => this.#read(`turn-${number}`));
  }

  async details(number) {
    return this.#read(`details-${number}`);
  }
}

class ServedSource {
  isLive = true;
  #token = new URLSearchParams(location.search).get("token") ?? "";

  async #get(path, query) {
    const response = await fetch(`${path}?${new URLSearchParams({ ...query, token: this.#token })}`);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  text(packed) {
    return packed;
  }

  overview(start, generation) {
    return this.#get("overview", { start, generation });
  }

  turns(numbers) {
    return this.#get("turns", { numbers: numbers.join(",") });
  }

  details(number) {
    return this.#get("details", { number });
  }
}

const source = byId("overview") ? new EmbeddedSource() : new ServedSource();
const TURNS_AT_ONCE = 50;
const knownTurns = new Map(); // by their calls' numbers
const pendingTurns = new Map(); // the loads under way, by the calls' numbers

async function loadBatch(numbers) {
  try {
    const turns = await source.turns(numbers);
    turns.forEach((turn, index) => {
      const answered = turn.sent.flatMap((block) => block.call ?? []);
      const blocks = [...turn.sent, ...answered, ...turn.reply, ...(turn.original?.reply ?? [])];
      for (const block of blocks) block.text = source.text(block.text);
      for (const edit of turn.edits) edit.lines = source.text(edit.lines);
      knownTurns.set(numbers[index], turn);
    });
  } finally {
    for (const number of numbers) pendingTurns.delete(number);
  }
}

async function loadTurns(numbers) {
  const missing = numbers.filter((number) => !knownTurns.has(number) && !pendingTurns.has(number));
  for (let start = 0; start < missing.length; start += TURNS_AT_ONCE) {
    const batch = missing.slice(start, start + TURNS_AT_ONCE);
    const load = loadBatch(batch);
    for (const number of batch) pendingTurns.set(number, load);
  }
  await Promise.all(numbers.map((number) => pendingTurns.get(number)));
  return numbers.map((number) => knownTurns.get(number));
}

// A bar for each call: how much of its prompt came from the cache, and how much was paid for in full.

const TOKEN_KINDS = { cached: "read from the cache", written: "written to the cache", fresh: "fresh" };
const MAX_LABELLED_BARS = 30;

function promptTokens(call) {
  const cached = call.cached_tokens ?? 0;
  const written = call.cache_write_tokens ?? 0;
  return { cached, written, fresh: Math.max((call.prompt_tokens ?? 0) - cached - written, 0) };
}

function bar(call, highest, isLabelled) {
  const tokens = Object.entries(promptTokens(call)).filter(([, count]) => count);
  const segments = tokens.map(([kind, count]) => {
    const segment = element(`div.${kind}`, {});
    segment.style.height = `${(100 * count) / highest}%`;
    return segment;
  });
  const counts = tokens.map(([kind, count]) => `${grouped(count)} ${TOKEN_KINDS[kind]}`).join(", ");
  const problem = call.error ? "error" : call.warnings.length ? "warning" : "";
  return element(
    "div.bar",
    { title: `Call ${call.number}: ${about([call])}${counts || "no usage"}`, click: () => goTo({ call: call.number }) },
    element("div.stack", {}, segments),
    element(`div.tick.${problem}`, {}, isLabelled && String(call.number)),
  );
}

function chart(calls) {
  const highest = calls.reduce((most, call) => Math.max(most, call.prompt_tokens ?? 0), 0);
  if (!highest) return null;
  const isLabelled = calls.length <= MAX_LABELLED_BARS;
  const legend = Object.entries(TOKEN_KINDS).map(([kind, meaning]) =>
    element("span", {}, element(`span.swatch.${kind}`, {}), meaning),
  );
  return element(
    "figure",
    {},
    element("figcaption", {}, element("span", {}, `Prompt tokens by call, up to ${grouped(highest)}`), legend),
    element(
      `div.bars.${isLabelled ? "" : "dense"}`,
      { role: "img", "aria-label": "Cached and fresh tokens by call. Each call below states its own." },
      calls.map((call) => bar(call, highest, isLabelled)),
    ),
  );
}

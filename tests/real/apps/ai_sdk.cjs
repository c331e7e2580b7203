// An app on Vercel's AI SDK: a streamed tool loop, a further turn, and a structured answer.
const { openai } = require("@ai-sdk/openai");
const { Output, generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

async function main() {
  const model = process.argv[2] === "chat" ? openai.chat("gpt-5.5") : openai("gpt-5.5");
  const weather = tool({
    description: "The weather in a city.",
    inputSchema: z.object({ city: z.string() }),
    execute: async ({ city }) => `rain in ${city}`,
  });
  const options = { model, tools: { weather }, stopWhen: stepCountIs(3), maxRetries: 0 };

  const messages = [{ role: "user", content: "How is Oslo?" }];
  const first = streamText({ ...options, messages });
  console.log(await first.text);

  messages.push(...(await first.response).messages, { role: "user", content: "And tomorrow?" });
  console.log((await generateText({ ...options, messages })).text);

  const output = Output.object({ schema: z.object({ city: z.string() }) });
  console.log((await generateText({ model, output, prompt: "Name a city.", maxRetries: 0 })).output.city);
}

main();

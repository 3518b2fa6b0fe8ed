// Usage: node client.mjs URL. Makes the call on each line of its input with the TypeScript SDK, and prints the result.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
await client.listTools();
for await (const line of createInterface({ input: process.stdin })) {
  const { options, ...call } = JSON.parse(line);
  const progress = [];
  const onprogress = options?.progress ? (update) => progress.push(update.progress) : undefined;
  const result = await client.callTool(call, undefined, { ...options, onprogress }).catch((error) => ({
    isError: true,
    content: [{ type: "text", text: `the client gave up: ${error.message}` }],
  }));
  console.log(JSON.stringify({ ...result, progress }));
}
await client.close();

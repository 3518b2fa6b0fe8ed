// An MCP client in TypeScript. Node.js 22.18 and later run it as it is.
//
// npm install @modelcontextprotocol/sdk

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema } from "@modelcontextprotocol/sdk/types.js";

// At the fleet's address the session's name picks the sandbox. A single sandbox ignores it.
const headers = { Authorization: `Bearer ${process.env.SANDBOX_API_KEY}`, "x-session-id": "example" };
const url = new URL(`${process.env.SANDBOX_URL}/mcp?tools=core`);
const client = new Client({ name: "example", version: "1.0.0" });
await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));

async function call(name: string, input: Record<string, string>): Promise<string> {
  const result = CallToolResultSchema.parse(await client.callTool({ name, arguments: input }));
  const text = result.content.map((part) => (part.type === "text" ? part.text : "")).join("");
  if (result.isError) throw new Error(text);
  return text;
}

await call("run_command", { command: "printf '3\\n7\\n12\\n5' > /tmp/numbers.txt" });
const code = `
  import { readFileSync } from "node:fs";
  const numbers: number[] = readFileSync("/tmp/numbers.txt", "utf8").split("\\n").map(Number);
  console.log(numbers.reduce((sum, number) => sum + number));
`;
console.log("Sum:", (await call("run_code", { code, language: "typescript" })).trim());
await client.close();

// The npm interpreter through the two URLs. Its calls for contexts carry only the traffic token.
import { Sandbox } from "@e2b/code-interpreter";

const sandbox = await Sandbox.create();
const context = await sandbox.createCodeContext();
await sandbox.runCode("x = 6", { context });
console.log((await sandbox.runCode("x * 7", { context })).text);
await sandbox.kill();

// Commands, files, a pause and a snapshot, with E2B's TypeScript SDK. Node.js 22.19 and later run it as it is.
//
// npm install e2b

import { Sandbox } from "e2b";

const sandbox = await Sandbox.create();
await sandbox.files.write("numbers.txt", "3\n7\n12\n5\n");
const sum = await sandbox.commands.run("awk '{sum += $1} END {print sum}' numbers.txt");
console.log("Sum:", sum.stdout.trim());

const sleeper = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
await sleeper.disconnect();
await sandbox.pause();
await sandbox.connect();
const processes = await sandbox.commands.list();
console.log("Still running:", processes.some((process) => process.pid === sleeper.pid) ? "True" : "False");

const { snapshotId } = await sandbox.createSnapshot();
await sandbox.kill();

const copy = await Sandbox.create(snapshotId);
console.log("Lines in the copy:", (await copy.files.read("numbers.txt")).trim().split("\n").length);
await copy.kill();
await Sandbox.deleteSnapshot(snapshotId);

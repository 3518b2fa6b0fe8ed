// Reads a JSON list of texts, and prints how many tokens each takes.
import { json } from "node:stream/consumers";
import { Tiktoken } from "js-tiktoken/lite";
import ranks from "js-tiktoken/ranks/o200k_base";

const encoding = new Tiktoken(ranks);
const texts = await json(process.stdin);
console.log(JSON.stringify(texts.map((text) => encoding.encode(text).length)));

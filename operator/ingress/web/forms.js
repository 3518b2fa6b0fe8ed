// What the page's forms and buttons have in common: reading their fields, asking first, and showing a failure.

import { CallError, REFRESH } from "./api.js";
import { find, report, setText } from "./rows.js";
import { FieldError, duration, explain } from "./wording.js";

const confirmDialog = /** @type {HTMLDialogElement} */ (find("#confirm"));

/** @param {unknown} error */
export const isWrongKey = (error) => error instanceof CallError && error.status === 401;

/**
 * @param {HTMLElement} button It keeps its focus while it waits, which `disabled` would take away.
 * @param {HTMLElement} area The row or form, which shows a failure.
 * @param {() => Promise<unknown>} work
 */
export async function act(button, area, work) {
  const place = find(".problem", area);
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  report(place);
  for (const input of area.querySelectorAll("[name]")) input.ariaInvalid = null;
  try {
    await work();
  } catch (error) {
    const problem = explain(error);
    if (!isWrongKey(error)) report(place, problem);
    const input = area.querySelector(`[name="${problem.field}"]`);
    if (input instanceof HTMLElement) {
      input.ariaInvalid = "true";
      input.closest("details")?.setAttribute("open", "");
      input.focus();
    }
  }
  button.ariaDisabled = null;
  dispatchEvent(new Event(REFRESH));
}

/**
 * @param {string} verb
 * @param {string} name
 * @param {string} consequence
 * @returns {Promise<boolean>}
 */
export function confirmed(verb, name, consequence) {
  setText(find("#question"), `${verb} “${name}”? ${consequence}`);
  setText(find(".danger", confirmDialog), verb);
  confirmDialog.returnValue = "";
  confirmDialog.showModal();
  return new Promise((resolve) => (confirmDialog.onclose = () => resolve(confirmDialog.returnValue !== "")));
}

/**
 * Those that are filled in.
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export function readFields(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const filled = fields.filter(([, value]) => value);
  return Object.fromEntries(filled.map(([name, value]) => [name, name === "ttl" ? duration(value) : value]));
}

/** @param {string} text */
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

/**
 * @param {string} field
 * @param {string} text One `name=value` on each line.
 * @param {boolean} mayRemove Whether a name alone removes its entry.
 */
function entries(field, text, mayRemove) {
  const entry = (/** @type {string} */ line) => {
    const at = line.indexOf("=");
    if (at > 0) return [line.slice(0, at), line.slice(at + 1)];
    if (at < 0 && mayRemove) return [line, null];
    throw new FieldError(field, `“${line}” must have the form name=value.`);
  };
  return Object.fromEntries(lines(text).map(entry));
}

/** @param {string} line A host, address or range with an optional port, and then perhaps a header for that host. */
function rule(line) {
  const [, destination, name, value] = /^(\S+)(?:\s+([^\s:]+):\s*(.+))?$/.exec(line) ?? [];
  if (!destination) throw new FieldError("allow", "Write one destination on each line, and a header as Name: value.");
  const [, place = destination, port] = /^([^:]+):(\d+)$/.exec(destination) ?? [];
  const isRange = /^([\d.]+|[\da-f]*:[\da-f]*:[\da-f:]*)(\/\d+)?$/i.test(place);
  return { [isRange ? "cidr" : "host"]: place, ports: port ? [Number(port)] : [], headers: name ? [{ name, value }] : [] };
}

/**
 * A request's body, from fields that include those of the template `settings`.
 * @param {Record<string, string>} fields
 * @param {boolean} isChange
 */
export function requestOf({ cpu, memory, egress, allow = "", env = "", metadata = "", ...plain }, isChange) {
  return {
    ...plain,
    resources: { cpu, memory },
    network: egress || allow ? { egress: egress ?? "None", allow: lines(allow).map(rule) } : undefined,
    env: entries("env", env, isChange),
    metadata: entries("metadata", metadata, isChange),
  };
}

/** @param {string} selector Of a `<template>`. */
export const copyOf = (selector) => document.importNode(/** @type {HTMLTemplateElement} */ (find(selector)).content, true);

for (const place of document.querySelectorAll(".settings")) place.append(copyOf("#settings"));

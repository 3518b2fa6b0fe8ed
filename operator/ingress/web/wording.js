// Puts the API's times, reasons and errors into the page's own words.

import { CallError } from "./api.js";

/** @type {[string, number][]} */
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
/** @type {Record<string, string>} */
const REASONS = {
  Starting: "It is starting.",
  Stopping: "It is waiting for its previous pod to end.",
  Unschedulable: "It is waiting for a node with enough room.",
  QuotaExceeded: "The cluster's quota for sandboxes is used up.",
  Forbidden: "The cluster's rules do not allow it.",
  ImagePullFailed: "Its image cannot be downloaded.",
  ContainerFailed: "Its container has failed.",
  NodeNotReady: "Its node does not answer.",
  AgentUnreachable: "It does not answer.",
  TemplateNotFound: "Its template does not exist.",
  InvalidSpec: "Its template has a mistake.",
  WrongArchitecture: "Its image is for another kind of processor.",
  SettingUp: "Its template is being set up.",
  SetupFailed: "The setup of its template has failed.",
  Saving: "Its files are being saved.",
  SaveFailed: "Its files cannot be saved, so it keeps running for now.",
  Restoring: "Its files are being restored.",
  RestoreFailed: "Its files cannot be restored.",
  SnapshotPending: "It is waiting for its snapshot.",
  SnapshotNotFound: "Its snapshot does not exist.",
};
/** The server's refusals that are clear as they are, by the field that each is about. */
const FIELDS = {
  image: /^(give )?image /,
  cpu: /^resources\.cpu/,
  memory: /^resources\.memory/,
  egress: /^network\.egress/,
  allow: /^network|spec\.network/,
  env: /spec\.env/,
  metadata: /^metadata/,
  snapshot: /^(there is no )?snapshot /,
  count: /^count/,
};

/** A mistake in a form's field that the page itself has found. */
export class FieldError extends Error {
  /**
   * @param {string} field
   * @param {string} message
   */
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * @param {{sandboxes: number, cpu_cores: number, max_cpu_cores: ?number, memory_bytes: number, max_memory_bytes: ?number}} usage
 * @param {number} limit
 */
export function describeUsage({ sandboxes, cpu_cores, max_cpu_cores, memory_bytes, max_memory_bytes }, limit) {
  const parts = [`${sandboxes} of ${limit} sandboxes`];
  if (max_cpu_cores !== null) parts.push(`${cpu_cores} of ${max_cpu_cores} CPUs`);
  if (max_memory_bytes !== null) parts.push(`${size(memory_bytes)} of ${size(max_memory_bytes)}`);
  return parts.join(", ");
}

/** @param {string} text */
const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;

/**
 * A length of time in its largest unit and the next, such as `3h` or `2h 59m`. It is rounded to the second of those.
 * @param {number} milliseconds
 */
export function span(milliseconds) {
  const exact = Math.max(0, milliseconds / 1000);
  const [, step] = UNITS.find((_, index) => index > 0 && exact >= UNITS[index - 1][1]) ?? ["s", 1];
  let left = Math.round(exact / step) * step;
  const parts = UNITS.flatMap(([unit, length]) => {
    const count = Math.floor(left / length);
    left %= length;
    return count ? [`${count}${unit}`] : [];
  });
  return parts.join(" ") || "0s";
}

/**
 * A length of time as people type it, such as `2 Days` or `1h 30min`, in the API's form.
 * @param {string} typed
 */
export const duration = (typed) =>
  typed
    .toLowerCase()
    .replace(/(?<=\d)\s*(days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[dhms])(?![a-z])\s*/g, (_, unit) => unit[0]);

/** @param {string} reason Of the Sandbox's `Ready` condition. */
export const explainReason = (reason) => REASONS[reason] ?? "It cannot start until an administrator fixes the cause.";

/**
 * A sentence for the person, the form's field that it is about, and the server's own words for an administrator.
 * @param {unknown} error
 * @returns {{text: string, field?: string, detail?: string}}
 */
export function explain(error) {
  if (error instanceof FieldError) return { text: error.message, field: error.field };
  if (!(error instanceof CallError)) return { text: "Something went wrong.", detail: String(error) };
  const { status, message, hint } = error;
  const reason = /is not ready \((\w+)/.exec(message)?.[1];
  if (status === 0) return { text: "The server did not answer." };
  if (status === 400 && /(^|spec\.)ttl\b/.test(message)) {
    return { text: "Lifetime must be a length of time such as 30m, 8h or 7d, or the word never.", field: "ttl" };
  }
  if (status === 400 && message.startsWith("there is no template")) {
    return { text: "No template has this name. Leave Template empty for the default.", field: "template" };
  }
  if (/^sandbox_id ".*" already exists$/s.test(message)) {
    return { text: "A sandbox with this name already exists.", field: "sandbox_id" };
  }
  if (message.endsWith("as the resource name of another sandbox")) {
    return { text: "This name already exists, as the resource name of another sandbox.", field: "sandbox_id" };
  }
  if (message.startsWith("sandbox_id ")) return { text: `${message.replace("sandbox_id", "Name")}.`, field: "sandbox_id" };
  if (message.endsWith("no ttl to extend")) return { text: "This sandbox has no lifetime to extend." };
  const subject = message.replace(/^(resources\.|network\.allow\[\d+\]: )/, "").replace(/^cpu/, "CPU");
  const asItIs = `${sentence(subject)} ${sentence(hint)}`.trim();
  const field = Object.entries(FIELDS).find(([, pattern]) => pattern.test(message))?.[0];
  if (field && status < 500) return { text: asItIs, field };
  if (status === 429 || message.startsWith("the snapshot ")) return { text: asItIs };
  if (status === 404) return { text: "This sandbox no longer exists." };
  if (reason === "Unschedulable") return { text: "It was created, and is waiting for a node with enough room." };
  if (reason) return { text: `The sandbox did not start. ${explainReason(reason)}`, detail: message };
  return { text: "The cluster did not do this. Try again, or tell your administrator.", detail: message };
}

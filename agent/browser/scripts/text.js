// The text that a person sees, laid out as `innerText` does it, and searching in it.

import { byFrame } from "./boundaries.js";
import { boxOf, normalize } from "./dom.js";
import { isBlock, walkRendered } from "./rendered.js";

/** @typedef {{element: Element, start: number, end: number, outer?: Span}} Span An element's part of the text. */
/** @typedef {{text: string, tag: string, bounding_box: import("./dom.js").Box}} Match */

const CONTEXT_CHARACTERS = 60;

/**
 * Returns the text, and where each piece of it ends.
 * @param {(frame: Element) => string | undefined} textOfFrame
 */
function layOutText(textOfFrame) {
  /** @type {{end: number, span?: Span}[]} */
  const pieces = [];
  /** @type {Span | undefined} */
  let span;
  let [text, last] = ["", "\n"];
  // Line breaks and a space are written only once more text follows.
  let [breaks, space, cells] = [0, false, 0];

  /** @param {string} piece */
  const write = (piece) => {
    if (!piece) return;
    if (breaks && text) text += "\n".repeat(breaks);
    else if (space && !/[ \t\n]/.test(last) && !/^[\t\n]/.test(piece)) text += " ";
    text += piece;
    [breaks, space, last] = [0, false, piece.slice(-1)];
    pieces.push({ end: text.length, span });
  };

  walkRendered({
    enter(element, display) {
      if (display === "contents") return () => {};
      const lines = element.localName === "p" ? 2 : Number(isBlock(element, display));
      const separate = () => {
        breaks = Math.max(breaks, lines);
        space ||= element.localName === "button";
      };
      const cellsOutside = cells;
      separate();
      if (element.localName === "br") write("\n");
      if (display === "table-row") cells = 0;
      if (display === "table-cell" && cells > 0) write("\t");
      const entered = (span = { element, start: text.length, end: text.length, outer: span });
      return () => {
        [entered.end, span] = [text.length, entered.outer];
        if (display === "table-cell") cells = cellsOutside + 1;
        if (display.endsWith("table")) cells = cellsOutside;
        separate();
      };
    },
    text(piece, keepsSpaces) {
      if (keepsSpaces) return write(piece);
      space ||= piece.startsWith(" ");
      write(piece.replace(/^ | $/g, ""));
      space ||= piece.endsWith(" ");
    },
    foreignFrame: (frame) => write(textOfFrame(frame) ?? ""),
  });
  return { text, pieces };
}

/**
 * @param {Element[]} frames
 * @param {(string | null)[]} answers
 */
export function pageText(frames, answers) {
  const texts = byFrame(frames, answers);
  return layOutText((frame) => texts.get(frame)).text;
}

/**
 * The innermost elements whose visible text holds `keyword`, in any case.
 * @param {Element[]} frames
 * @param {(Match[] | null)[]} answers
 * @param {string} keyword
 * @param {number} limit
 * @returns {Match[]}
 */
export function findText(frames, answers, keyword, limit) {
  const inFrames = byFrame(frames, answers);
  /** @type {Match[][]} */
  const framed = [];
  const { text, pieces } = layOutText((frame) => {
    const { x, y } = boxOf(frame);
    for (const { bounding_box: box } of inFrames.get(frame) ?? []) {
      [box.x, box.y] = [box.x + x + frame.clientLeft, box.y + y + frame.clientTop];
    }
    framed.push(inFrames.get(frame) ?? []);
    return "";
  });

  const words = normalize(keyword).replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replaceAll(" ", "\\s+");
  /** @type {Map<Element, Match>} */
  const found = new Map();
  let piece = 0;
  for (const { index, 0: match } of text.matchAll(new RegExp(words, "giu"))) {
    const end = index + match.length;
    while (pieces[piece].end <= index) piece += 1;
    let { span } = pieces[piece];
    while (span && span.end < end) span = span.outer;
    if (!span || found.has(span.element)) continue;
    const from = Math.max(span.start, index - CONTEXT_CHARACTERS);
    const around = text.slice(from, Math.min(span.end, end + CONTEXT_CHARACTERS));
    found.set(span.element, { text: normalize(around), tag: span.element.localName, bounding_box: boxOf(span.element) });
    if (found.size === limit) break;
  }
  return [...found.values(), ...framed.flat()].slice(0, limit);
}

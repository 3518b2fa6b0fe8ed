// What a person sees, as plain HTML for the Markdown converter.

import { byFrame } from "./boundaries.js";
import { isBlock, walkRendered } from "./rendered.js";

/** @typedef {{title: string, url: string, html: string}} VisibleDocument */

/** The tags that mean something in Markdown, and the attributes that they need. */
const MEANINGFUL_TAG = /^(a|b|blockquote|br|code|d[dlt]|del|em|h[1-6r]|i|img|li|[ou]l|p|pre|s|strong)$/;
const TABLE_TAG = /^(table|caption|t(body|foot|head|[dhr]))$/;
const KEPT_ATTRIBUTES = ["alt", "colspan", "rowspan", "start", "title"];
/** @type {Record<string, string | undefined>} Applications build tables from other elements, and give them roles. */
const TAGS_BY_ROLE = {
  table: "table", grid: "table", treegrid: "table", row: "tr", cell: "td", gridcell: "td", columnheader: "th",
  rowheader: "th",
};
/** The converter recurses. What lies deeper than this in one document is reduced to its text. */
const DEEPEST = 400;
/** A page whose `<article>` or `<main>` has this much text is read for that, and its menus are left out. */
const ARTICLE_CHARACTERS = 500;

/** @param {string} text */
function escapeHtml(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll('"', "&quot;");
}

/**
 * @param {Element} element
 * @param {string} tag
 */
function attributesOf(element, tag) {
  const { href, src } = /** @type {HTMLAnchorElement & HTMLImageElement} */ (element);
  const read = (/** @type {string} */ name) => element.getAttribute(name) ?? element.getAttribute(`aria-${name}`);
  const attributes = KEPT_ATTRIBUTES.map((name) => [name, read(name)]);
  if (tag === "a" && typeof href === "string" && href) attributes.push(["href", href]);
  if (tag === "img") attributes.push(["src", src.startsWith("data:") ? "" : src]);
  if (tag === "table" && element.matches("[role=presentation], [role=none]")) attributes.push(["role", "none"]);
  // The class names the language.
  if (tag === "code" || tag === "pre") attributes.push(["class", element.getAttribute("class")]);
  return attributes.map(([name, value]) => (value === null ? "" : ` ${name}="${escapeHtml(value)}"`)).join("");
}

/**
 * @param {Element[]} frames
 * @param {(VisibleDocument | null)[]} answers
 * @returns {VisibleDocument}
 */
export function visibleDocument(frames, answers) {
  const documents = byFrame(frames, answers);
  const article = /** @type {HTMLElement | null} */ (document.querySelector("main, article"));
  const isArticle = (article?.innerText.length ?? 0) >= ARTICLE_CHARACTERS;
  /** @type {string[]} */
  const open = [];
  let html = "";

  /** @type {(element: Element, display: string, isSeen: boolean) => string | undefined} */
  const tagOf = (element, display, isSeen) => {
    if (open.length >= DEEPEST) return undefined;
    const { localName } = element;
    const part = TAGS_BY_ROLE[element.getAttribute("role") ?? ""] ?? TABLE_TAG.exec(localName)?.[0];
    // A parser drops a part of a table that stands in no table, and its cells would run together.
    const parent = open.at(-1) ?? "";
    const isBetweenCells = /^t(able|body|foot|head|r)$/.test(parent);
    if (part === "table" || (part && isBetweenCells)) return part;
    if (isBetweenCells) return undefined;
    if (!part && isSeen && MEANINGFUL_TAG.test(localName)) return localName;
    return (part || isBlock(element, display) || display === "table-cell") && parent !== "div" ? "div" : undefined;
  };

  walkRendered({
    enter(element, display, isSeen) {
      if (isArticle && element.matches("nav, [role=navigation]") && !article?.contains(element)) return false;
      const tag = tagOf(element, display, isSeen);
      const isApart = isBlock(element, display) || display === "table-cell";
      let gap = element.localName === "button" ? " " : "";
      if (isApart && !tag && open.at(-1) === "div") gap = "</div><div>";
      else if (isApart && !/^(div|blockquote|caption|d[dlt]|h[1-6r]|li|[ou]l|p|pre|t.*)$/.test(tag ?? "")) gap = " ";
      html += gap + (tag ? `<${tag}${attributesOf(element, tag)}>` : "");
      if (!tag || /^(br|hr|img)$/.test(tag)) return () => void (html += gap);
      open.push(tag);
      return () => void (html += `</${open.pop()}>${gap}`);
    },
    text(text, keepsSpaces) {
      const hasLines = keepsSpaces && text.includes("\n") && !open.includes("pre");
      html += hasLines ? escapeHtml(text).replaceAll("\n", "<br>") : escapeHtml(text);
    },
    foreignFrame: (frame) => void (html += documents.get(frame)?.html ?? ""),
  });
  return { title: document.title, url: location.href, html };
}

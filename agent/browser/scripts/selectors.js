// Selectors as Playwright writes them: CSS with its text pseudo-classes, `text=`, `xpath=`, `role=`, and chains.

import { isContent, isVisible, nameOf, queryDeep, roleOf, normalize, textOf } from "./dom.js";

const TEXT_PSEUDO_CLASS = /^:(?:(has-text|text-is|text)\(("(?:\\.|[^"])*"|'(?:\\.|[^'])*'|[^)]*)\)|visible\b)/;
const COMBINATOR = /^(\s*[>+~]\s*|\s+)/;

/**
 * The positions in `selector` that lie outside quotes and brackets.
 * @param {string} selector
 * @returns {Generator<number>}
 */
function* topLevel(selector) {
  let depth = 0;
  for (const token of selector.matchAll(/\\.|"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|./gs)) {
    if (token[0] === "(" || token[0] === "[") depth += 1;
    else if (token[0] === ")" || token[0] === "]") depth -= 1;
    else if (depth === 0 && token[0].length === 1) yield token.index;
  }
}

/**
 * @param {string} selector
 * @param {string} separator
 */
function splitOn(selector, separator) {
  const cuts = [...topLevel(selector)].filter((at) => selector.startsWith(separator, at));
  const starts = [0, ...cuts.map((at) => at + separator.length)];
  return starts.map((start, part) => selector.slice(start, cuts[part]).trim());
}

/** @param {string} text */
function unquote(text) {
  const quoted = /^(["'])(.*)\1$/s.exec(text);
  return quoted ? quoted[2].replace(/\\(.)/g, "$1") : text;
}

/**
 * @param {string} pattern A text, perhaps quoted, or a /regular expression/.
 * @param {boolean} exact Otherwise any part of the text may match, in any case.
 * @returns {(text: string) => boolean}
 */
function textMatcher(pattern, exact) {
  const literal = /^\/(.+)\/([imsu]*)$/s.exec(pattern);
  if (literal) {
    const expression = new RegExp(literal[1], literal[2]);
    return (text) => expression.test(text);
  }
  const wanted = normalize(unquote(pattern));
  const lowered = wanted.toLowerCase();
  return exact ? (text) => text === wanted : (text) => text.toLowerCase().includes(lowered);
}

/**
 * Whether the text is this element's own, rather than that of one child.
 * @param {Element} element
 * @param {(text: string) => boolean} matches
 */
function ownsText(element, matches) {
  if (!isContent(element) || !matches(textOf(element))) return false;
  return ![...element.children].some((child) => matches(textOf(child)));
}

/**
 * @param {RegExpExecArray} pseudoClass
 * @returns {(element: Element) => boolean}
 */
function pseudoClassFilter([, name, argument]) {
  if (!name) return isVisible;
  const matches = textMatcher(argument.trim(), name === "text-is");
  return name === "has-text" ? (element) => matches(textOf(element)) : (element) => ownsText(element, matches);
}

/**
 * Leaves out each element that lies inside an earlier one, so that no part of the page is searched twice.
 * @template {ParentNode} T
 * @param {T[]} elements
 */
function outermost(elements) {
  /** @type {T | undefined} */
  let last;
  return elements.filter((element) => !last?.contains(element) && (last = element));
}

/**
 * The elements that a CSS combinator leads to.
 * @param {Element[]} elements
 * @param {string} combinator
 * @returns {Element[]}
 */
function follow(elements, combinator) {
  if (combinator === "") return outermost(elements).flatMap((element) => [...element.querySelectorAll("*")]);
  if (combinator === ">") return elements.flatMap((element) => [...element.children]);
  const siblings = new Set();
  for (const element of elements) {
    let next = element.nextElementSibling;
    for (; next && !siblings.has(next); next = combinator === "~" ? next.nextElementSibling : null) siblings.add(next);
  }
  return [...siblings];
}

/**
 * One CSS selector, without commas. The browser matches up to the first pseudo-class that it does not know, and the
 * rest is applied piece by piece.
 * @param {ParentNode} root
 * @param {string} selector
 */
function matchExtendedCss(root, selector) {
  const positions = [...topLevel(selector)];
  /** @param {number} at */
  const pseudoClassAt = (at) => TEXT_PSEUDO_CLASS.exec(selector.slice(at));
  let at = positions.find(pseudoClassAt) ?? selector.length;
  let found = queryDeep(root, selector.slice(0, at).replace(/(^|[\s>+~])$/, at < selector.length ? "$1*" : "$1"));
  while (at < selector.length) {
    const [pseudoClass, combinator] = [pseudoClassAt(at), COMBINATOR.exec(selector.slice(at))];
    const ends = (/** @type {number} */ end) => end > at && (pseudoClassAt(end) || COMBINATOR.test(selector[end]));
    const piece = (pseudoClass ?? combinator)?.[0] ?? selector.slice(at, positions.find(ends));
    if (pseudoClass) found = found.filter(pseudoClassFilter(pseudoClass));
    else if (combinator) found = follow(found, piece.trim());
    else found = found.filter((element) => element.matches(piece));
    at += piece.length;
  }
  return found;
}

/**
 * @param {ParentNode} root
 * @param {string} selector
 */
function matchCss(root, selector) {
  if (!/:(has-text|text|visible)/.test(selector)) return queryDeep(root, selector);
  return splitOn(selector, ",").flatMap((one) => matchExtendedCss(root, one));
}

/**
 * @param {ParentNode} root
 * @param {string} path
 */
function matchXPath(root, path) {
  const relative = root !== document && path.startsWith("/") ? `.${path}` : path;
  const found = (root.ownerDocument ?? document).evaluate(relative, root, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
  const nodes = Array.from({ length: found.snapshotLength }, (_, at) => found.snapshotItem(at));
  return /** @type {Element[]} */ (nodes.filter((node) => node?.nodeType === Node.ELEMENT_NODE));
}

/**
 * @param {ParentNode} root
 * @param {string} body `button` or `button[name="Save"]`.
 */
function matchRole(root, body) {
  const parts = /^(\w+)\s*(?:\[name\s*=\s*(\/.+\/\w*|".*"|'.*'|[^\]]*)\s*([is]?)\])?$/s.exec(body);
  if (!parts) throw new SyntaxError("a role is written as role=button or role=button[name=\"Save\"]");
  const named = parts[2] === undefined ? () => true : textMatcher(parts[2], parts[3] === "s");
  return queryDeep(root, "*").filter((element) => roleOf(element) === parts[1] && named(nameOf(element)));
}

/**
 * @param {ParentNode} root
 * @param {string} step
 * @returns {Element[]}
 */
function matchStep(root, step) {
  const [, engine, body] = /^([\w-]+)\s*=\s*(.*)$/s.exec(step) ?? ["", impliedEngine(step), step];
  switch (engine) {
    case "css":
      return matchCss(root, body);
    case "xpath":
      return matchXPath(root, body);
    case "role":
      return matchRole(root, body);
    case "text": {
      const matches = textMatcher(body, unquote(body) !== body);
      return queryDeep(root, "*").filter((element) => ownsText(element, matches));
    }
    case "id":
    case "data-testid":
    case "data-test-id":
    case "data-test":
      return queryDeep(root, `[${engine}="${CSS.escape(unquote(body))}"]`);
    default:
      throw new SyntaxError(`there is no selector engine "${engine}"`);
  }
}

/** @param {string} step */
function impliedEngine(step) {
  if (/^\(*(\/\/|\.\.|\/html)/.test(step)) return "xpath";
  return unquote(step) === step ? "css" : "text";
}

/**
 * Every element that `selector` matches. Throws if it is malformed.
 * @param {string} selector
 */
export function selectAll(selector) {
  /** @type {ParentNode[]} */
  let found = [document];
  for (const step of splitOn(selector, ">>")) {
    const nth = /^nth=(-?\d+)$/.exec(step);
    if (nth) found = found.slice(Number(nth[1])).slice(0, 1);
    else found = [...new Set(found.flatMap((root) => matchStep(root, step)))];
  }
  return /** @type {Element[]} */ (found);
}

/**
 * The first visible match, else the first match.
 * @param {string} selector
 */
export function select(selector) {
  const found = selectAll(selector);
  return found.find(isVisible) ?? found[0] ?? null;
}

/**
 * @param {string} selector
 * @returns {"detached" | "hidden" | "visible"}
 */
export function presence(selector) {
  const element = select(selector);
  if (!element) return "detached";
  return isVisible(element) ? "visible" : "hidden";
}

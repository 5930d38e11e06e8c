// Fetches the page again, and changes only the nodes that differ. So the focus, the selection, typed text, opened
// parts and the scroll position all stay.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 20000;

// Returns the children by a key that is the same in the old and the new page.
function keyed(parent) {
  const children = new Map();
  const seen = new Map();
  for (const node of parent.childNodes) {
    const own = node.id || node.dataset?.key || node.getAttribute?.("href") || "";
    const kind = `${node.nodeName} ${own}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    children.set(`${seen.get(kind)} ${kind}`, node);
  }
  return children;
}

// Moving such a node would take the focus or the selection from it.
function isInUse(node) {
  const { anchorNode, focusNode } = getSelection();
  return [document.activeElement, anchorNode, focusNode].some((used) => node.contains(used));
}

// Replaces only the middle that differs, which keeps a selection in the rest of the text.
function updateText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let start = 0;
  while (start < shorter && old[start] === text[start]) start++;
  let end = 0;
  while (end < shorter - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function updateAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

function updateChildren(parent, fresh) {
  const old = keyed(parent);
  const wanted = keyed(fresh);
  for (const [key, node] of old) {
    if (!wanted.has(key)) node.remove();
  }
  let next = parent.firstChild;
  for (const [key, freshNode] of wanted) {
    const node = old.get(key) ?? freshNode;
    if (node !== freshNode) update(node, freshNode);
    if (node.parentNode === parent && isInUse(node)) {
      while (node !== next) {  // these are put back further on
        next = next.nextSibling;
        next.previousSibling.remove();
      }
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return updateText(node, fresh.data);
  updateAttributes(node, fresh);
  updateChildren(node, fresh);
}

// A page that says "not found" has the same parts as any other, so an object may come and go under its URL.
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next) throw new Error("not this page");
    update(part, next);
  }
  document.title = fresh.title;
}

async function follow() {
  if (!document.hidden) {
    const lost = await refresh().then(() => false, () => true);
    document.getElementById("lost").hidden = !lost;
    document.body.classList.toggle("lost", lost);
  }
  setTimeout(follow, PAUSE_MS);
}

setTimeout(follow, PAUSE_MS);

// Fetches the page again and swaps the parts that changed, so that scrolling and selections elsewhere stay.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 20000;

async function refresh() {
  const response = await fetch(location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next) throw new Error("not this page");
    if (next.isEqualNode(part)) continue;
    const { scrollLeft, scrollTop } = part;
    part.replaceWith(next);
    next.scrollTo(scrollLeft, scrollTop);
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

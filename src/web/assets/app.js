// Keeps a page current, and sends its forms without leaving it. The server draws everything.
import { openConsole, socketTo } from "./terminal.js";

/** The server sends something at least every 15 seconds. */
const SILENCE_PATIENCE = 40_000;
const RETRY_PAUSE = 2000;
const TYPING_PAUSE = 200;
const READING_TIME = 10_000;
/** For the times on a page, such as what is left of a lease. */
const TICK = 30_000;
const LOST = "The connection to glovebox is lost, so this page may be out of date. It keeps trying.";
const EXPIRED = "Your login has expired. Reload the page to log in again.";

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const main = element("main");
const liveAddress = main.dataset.live;

/** @param {string} id @param {string} text @param {boolean} isBad */
function say(id, text, isBad = true) {
  const notice = element(id);
  if (notice.textContent !== text) notice.textContent = text;
  notice.classList.toggle("bad", isBad);
  // It lies over the page, so it goes when it is clicked, and short good news by itself.
  const dismiss = () => notice.textContent === text && (notice.textContent = "");
  notice.onclick = () => getSelection()?.isCollapsed && dismiss();
  if (!isBad && text.length < 80) setTimeout(dismiss, READING_TIME);
}

/** A login proxy answers with a redirect or a page of its own, which lacks our policy. @param {Response} response */
const isLoggedOut = (response) =>
  response.type === "opaqueredirect" ||
  response.status === 401 ||
  (response.status === 403 && !response.headers.has("content-security-policy"));

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? `${node.nodeName}#${node.getAttribute("id") ?? ""}` : node.nodeName);

/**
 * Makes `old` like `fresh` and moves nothing that stays, so that focus, typing and what is unfolded all survive.
 * @param {Node} old @param {Node} fresh
 */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-kept") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  [...old.childNodes].filter((child) => !keys.has(keyOf(child))).forEach((child) => child.remove());
  let next = old.firstChild;
  for (const child of wanted) {
    let match = next;
    // Only what has an id is looked for further on.
    while (match && keyOf(match) !== keyOf(child)) match = child instanceof Element && child.getAttribute("id") ? match.nextSibling : null;
    if (!match) {
      old.insertBefore(child, next);
      continue;
    }
    while (next && next !== match) next = removed(next);
    patch(match, child);
    next = match.nextSibling;
  }
  while (next) next = removed(next);
}

/** Returns the node after it. @param {ChildNode} node */
function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

let isFetching = false;
let isStale = false;

/** One fetch at a time, and one more if anything has changed meanwhile. */
async function refresh() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    say("connection", await fetchPage().catch(() => LOST));
  }
  isFetching = false;
}

/** Returns what is wrong with the connection, if anything. */
async function fetchPage() {
  const address = location.href;
  const response = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(SILENCE_PATIENCE) });
  if (isLoggedOut(response)) return EXPIRED;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main");
  if (!fresh) return LOST;
  if (response.status >= 500) return `The cluster cannot be reached, so this page may be out of date: ${fresh.querySelector("p")?.textContent}`;
  if (address === location.href) patch(main, fresh);
  return "";
}

/** @type {WebSocket | undefined} */
let socket;
/** @type {number | undefined} */
let timer;

/** A tab that nobody sees costs nothing. */
function listen() {
  clearTimeout(timer);
  if (socket) socket.onclose = socket.onmessage = null;
  socket?.close();
  if (document.hidden || !liveAddress) return;
  const again = () => {
    clearTimeout(timer);
    timer = setTimeout(listen, RETRY_PAUSE);
    refresh();
  };
  socket = socketTo(liveAddress);
  // Something may have changed before this socket opened.
  socket.onopen = refresh;
  socket.onclose = again;
  socket.onmessage = ({ data }) => {
    clearTimeout(timer);
    timer = setTimeout(again, SILENCE_PATIENCE);
    if (data) refresh();
  };
}

/** @param {HTMLFormElement} form */
const fieldsOf = (form) => new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/** @param {HTMLFormElement} form */
async function send(form) {
  const request = { method: "POST", body: fieldsOf(form), headers: { Accept: "application/json" } };
  const response = await fetch(form.action, { ...request, redirect: "manual" });
  if (isLoggedOut(response)) return say("outcome", `Nothing was done. ${EXPIRED}`);
  /** @type {{message: string, location?: string}} */
  const { message, location: next } = await response.json();
  if (next && next !== location.pathname) {
    sessionStorage.setItem("outcome", message);
    return location.assign(next);
  }
  say("outcome", message, !response.ok);
  if (response.ok) form.closest("details")?.removeAttribute("open");
  await refresh();
}

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  say("outcome", "");
  await send(form).catch(() => say("outcome", "glovebox has not answered, so that may or may not have been done."));
  // The second half of a double click can come after a quick answer.
  setTimeout(() => (form.ariaBusy = null), 500);
});

/** @type {number | undefined} */
let typing;

// The choices go into the address, which the server answers with what they would get.
document.addEventListener("input", ({ target }) => {
  const form = /** @type {Element} */ (target).closest("form[data-previews]");
  if (!(form instanceof HTMLFormElement)) return;
  const fields = fieldsOf(form);
  form.querySelectorAll("[data-unpreviewed]").forEach((field) => fields.delete(field.getAttribute("name") ?? ""));
  const chosen = new URLSearchParams([...fields].filter(([name, value]) => value || name === "name"));
  history.replaceState(null, "", `?${chosen}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, TYPING_PAUSE);
});

/** A click well into a gap books from there, to the quarter of an hour. @param {SVGAElement} gap @param {number} x */
function bookFrom(gap, x) {
  const box = gap.getBoundingClientRect();
  const [from, until, lastStart] = [gap.dataset.from, gap.dataset.until, gap.dataset.lastStart].map((time) => Date.parse(`${time}Z`));
  const quarter = 15 * 60_000;
  const picked = from + ((until - from) * (x - box.left)) / box.width;
  const start = Math.floor(Math.min(picked, lastStart) / quarter) * quarter;
  const address = new URL(gap.href.baseVal, location.href);
  if (x - box.left > 24 && start > from) {
    address.searchParams.set("at", new Date(start).toISOString().slice(0, 16));
  }
  location.assign(address);
}

document.addEventListener("click", async (event) => {
  const target = /** @type {Element} */ (event.target);
  const gap = target.closest("a[data-from]");
  const button = target.closest("button");
  if (gap instanceof SVGAElement && event.detail > 0 && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    bookFrom(gap, event.clientX);
  } else if (button?.dataset.console) {
    openConsole(element("terminal"), button.dataset.console);
  } else if (button?.dataset.copy) {
    try {
      await navigator.clipboard.writeText(button.dataset.copy);
      button.textContent = "Copied";
    } catch {
      say("outcome", "The browser allows no copying here, so select the text.");
    }
  }
});

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `glovebox-zone=${zone}; path=${document.body.dataset.root}; max-age=31536000; samesite=lax`;
say("outcome", sessionStorage.getItem("outcome") ?? "", false);
sessionStorage.removeItem("outcome");
document.addEventListener("visibilitychange", listen);
setInterval(() => document.hidden || !("ticks" in main.dataset) || refresh(), TICK);
listen();

// A terminal whose screen the server keeps. This sends keys, and draws the rows that come back.

/**
 * @typedef {{text: string, class: string}} Run
 * @typedef {{rows?: {number: number, runs: Run[]}[], applicationCursor?: boolean, bracketedPaste?: boolean, closed?: string}} Update
 */

/** @type {Record<string, string>} */
const KEYS = {
  Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b",
  Insert: "\x1b[2~", Delete: "\x1b[3~", PageUp: "\x1b[5~", PageDown: "\x1b[6~",
  F1: "\x1bOP", F2: "\x1bOQ", F3: "\x1bOR", F4: "\x1bOS", F6: "\x1b[17~", F7: "\x1b[18~", F8: "\x1b[19~", F9: "\x1b[20~", F10: "\x1b[21~",
};
/** @type {Record<string, string>} */
const CURSOR_KEYS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
/** In characters, well within what the server takes at once. */
const LARGEST_MESSAGE = 4096;

/** @param {string} path */
export function socketTo(path) {
  return new WebSocket(location.origin.replace(/^http/, "ws") + path);
}

/** Nothing for a key that arrives as text, or that is the browser's. @param {KeyboardEvent} event @param {Update} modes */
function bytesOf({ key, ctrlKey, altKey, metaKey, shiftKey, isComposing }, modes) {
  if (metaKey || isComposing || (ctrlKey && shiftKey) || (ctrlKey && key === "v") || (shiftKey && key === "Insert")) return undefined;
  if (key in CURSOR_KEYS) return (modes.applicationCursor ? "\x1bO" : "\x1b[") + CURSOR_KEYS[key];
  if (ctrlKey && !altKey && /^[ a-z[\\^_]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  if (altKey && !ctrlKey && /^[a-z.]$/.test(key)) return `\x1b${key}`;
  return KEYS[key];
}

/** @param {HTMLElement} screen @param {Update} update */
function draw(screen, update) {
  for (const { number, runs } of update.rows ?? []) {
    while (screen.children.length <= number) screen.append(document.createElement("div"));
    const spans = runs.map((run) => Object.assign(document.createElement("span"), { textContent: run.text, className: run.class }));
    screen.children[number].replaceChildren(...spans);
  }
}

/** @type {WebSocket | undefined} */
let socket;

/** The console has one seat, so this is never tried again unasked. @param {HTMLElement} terminal @param {string} path */
export function openConsole(terminal, path) {
  const screen = /** @type {HTMLElement} */ (terminal.querySelector("pre"));
  const keyboard = /** @type {HTMLTextAreaElement} */ (terminal.querySelector("textarea"));
  const status = /** @type {HTMLElement} */ (terminal.querySelector("[role=status]"));
  terminal.hidden = false;
  keyboard.focus();
  if (socket && socket.readyState <= WebSocket.OPEN) return;

  /** @type {Update} */
  let latest = {};
  const own = (socket = socketTo(path));
  status.textContent = "Connecting…";
  own.onopen = () => (status.textContent = "Connected.");
  const closed = new AbortController();
  own.onclose = () => {
    status.textContent = `${latest.closed ?? "The console is closed"}.`;
    closed.abort();
  };
  own.onmessage = ({ data }) => draw(screen, (latest = JSON.parse(data)));

  /** @param {string} text */
  const type = (text) => {
    const characters = [...text];
    while (characters.length > 0 && own.readyState === WebSocket.OPEN) own.send(characters.splice(0, LARGEST_MESSAGE).join(""));
  };
  const typeWhatIsThere = () => {
    type(keyboard.value.replaceAll("\n", "\r"));
    keyboard.value = "";
  };
  keyboard.onkeydown = (event) => {
    const bytes = bytesOf(event, latest);
    if (event.ctrlKey && event.key === "]") {
      own.close();
      document.getElementById("open-console")?.focus();
    } else if (bytes !== undefined) {
      event.preventDefault();
      type(bytes);
    }
  };
  keyboard.oninput = (event) => /** @type {InputEvent} */ (event).isComposing || typeWhatIsThere();
  keyboard.addEventListener("compositionend", typeWhatIsThere, { signal: closed.signal });
  keyboard.onpaste = (event) => {
    event.preventDefault();
    // An escape in what is pasted could end the brackets, and have the rest run.
    const text = (event.clipboardData?.getData("text") ?? "").replaceAll("\x1b", "").replace(/\r?\n/g, "\r");
    type(latest.bracketedPaste ? `\x1b[200~${text}\x1b[201~` : text);
  };
  // A click that selects text is for copying it.
  screen.onclick = () => getSelection()?.isCollapsed && keyboard.focus({ preventScroll: true });
}

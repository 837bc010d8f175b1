// The pages work without this script. It puts their times, which arrive in UTC, into the reader's own zone, and keeps
// the pages of watched jobs up to date.
const DAY_MS = 86400000;
const REFRESH_MS = 15000;

function localise(page) {
  const now = new Date(page.body.dataset.now);
  for (const element of page.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const format = { hour: "2-digit", minute: "2-digit" };
    if (moment.toDateString() !== now.toDateString()) {
      const thisWeek = moment > now && moment - now < 6 * DAY_MS;
      Object.assign(format, thisWeek ? { weekday: "short" } : { day: "numeric", month: "short" });
      if (Math.abs(moment - now) > 180 * DAY_MS) format.year = "numeric";
    }
    element.textContent = moment.toLocaleString(undefined, format);
    element.title = moment.toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
  }
}

// Replacing the content would take the reader's place from them.
function isPaused() {
  const shown = document.getElementById("live");
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(shown, true);
  const paused = isSelected || shown.querySelector(":focus-visible") !== null;
  document.getElementById("paused").hidden = !paused;
  return paused;
}

async function refresh() {
  const shown = document.getElementById("live");
  const reply = await fetch(location.href);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) throw new Error("the reply is another page");
  if (isPaused()) return;
  localise(page);
  for (const part of fresh.querySelectorAll("details")) part.open = document.getElementById(part.id)?.open ?? part.open;
  shown.replaceWith(fresh);
}

async function keepFresh(choice) {
  if (choice.querySelector("input").checked && !document.hidden) {
    document.getElementById("not-fresh").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, REFRESH_MS, choice);
}

localise(document);
document.getElementById("zone").textContent = Intl.DateTimeFormat().resolvedOptions().timeZone.replaceAll("_", " ");
const refreshing = document.getElementById("refreshing");
if (refreshing) {
  refreshing.hidden = false;
  for (const change of ["selectionchange", "focusin", "focusout"]) document.addEventListener(change, isPaused);
  setTimeout(keepFresh, REFRESH_MS, refreshing);
}

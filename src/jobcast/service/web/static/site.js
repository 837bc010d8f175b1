// The pages work without this script. It puts their times, which arrive in UTC, into the reader's own zone.
const DAY_MS = 86400000;
const now = new Date(document.body.dataset.now);

for (const element of document.querySelectorAll("time")) {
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
document.getElementById("zone").textContent = Intl.DateTimeFormat().resolvedOptions().timeZone.replaceAll("_", " ");

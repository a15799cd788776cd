// Numbers, money and times as words.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const NONE = "–";
export const number = (value) => WHOLE.format(value);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (iso) => MOMENT.format(new Date(iso));
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const share = (fraction) => `${fraction * 100}%`;

// Only all is 100%, and only none is 0%.
export function percent(fraction) {
  if (fraction == null) return NONE;
  const between = fraction > 0 && fraction < 1;
  return `${number(between ? Math.min(Math.max(fraction * 100, 0.1), 99.9) : fraction * 100)}%`;
}

export function dollars(amount) {
  if (amount == null) return NONE;
  if (amount > 0 && amount < 0.1) return `$${SMALL.format(amount)}`;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;
}

export const runCost = (run) => (run.cost != null && run.unpriced ? "≥ " : "") + dollars(run.cost);

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${number(seconds)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

// Numbers and times as people read them.

const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en-US");
const signed = (text) =>
  text
    .replace(/^-(?=[0.]*$)/, "")
    .replace(/^-/, "−")
    .replace("e+", "e");
const magnitude = (value) => Math.floor(Math.log10(Math.abs(value)));

export const count = (value) => whole.format(value);

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function figure(value, digits = 3) {
  if (!Number.isFinite(value)) return UNKNOWN;
  if (value === 0) return "0";
  const power = magnitude(value);
  if (power < -5 || power > 6) return signed(value.toExponential(digits - 1));
  return signed(value.toFixed(Math.max(0, digits - 1 - power)));
}

/** An estimator that knows nothing says so with a huge std. */
export const isKnown = (std) => std != null && std < 1e20;

/** What is left of a zero after rounding errors, in a sum of terms of size `scale`, is zero. */
export const denoised = (value, scale = 1) => (value != null && Math.abs(value) < 1e-12 * Math.abs(scale) ? 0 : value);

/** The value with as many digits as its error bar supports, and the error bar with two. */
export function measurement(value, std) {
  if (value == null) return [UNKNOWN, ""];
  if (!(denoised(std, value || 1) > 0)) return [figure(value, 5), ""];
  if (!isKnown(std)) return [figure(value), "± unknown"];
  const digits = magnitude(value) - magnitude(std) + 2;
  return [digits < 1 ? "0" : figure(value, Math.min(10, Math.max(2, digits))), `± ${figure(std, 2)}`];
}

export function percent(share) {
  if (!Number.isFinite(share)) return UNKNOWN;
  return share > 0 && share < 1e-6 ? "< 0.0001%" : `${figure(100 * share, 2)}%`;
}

export const rate = (hertz) =>
  hertz >= 1000 ? `${figure(hertz / 1000)} kHz` : hertz ? `${figure(hertz)} Hz` : UNKNOWN;

export function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export const ago = (time, now) => (time == null ? "never" : now - time < 3 ? "now" : `${duration(now - time)} ago`);

const two = (value) => String(value).padStart(2, "0");

/** ISO order, in the viewer's time zone. */
export function dateTime(seconds) {
  const date = new Date(1000 * seconds);
  const day = `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
  return `${day} ${two(date.getHours())}:${two(date.getMinutes())}:${two(date.getSeconds())}`;
}

/** m:ss, h:mm:ss or "2 d h:mm:ss", in whole seconds. */
export function elapsed(seconds) {
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  const lead = days ? `${days} d ${hours}:${two(minutes)}` : hours ? `${hours}:${two(minutes)}` : minutes;
  return `${lead}:${two(Math.floor(seconds % 60))}`;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

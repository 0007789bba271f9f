// The REST API, the token that goes with each call, and the server's clock.

const TOKEN = "thetahat.token";
const SCOPES = ["read", "feed", "admin"];
let scope = "read";
let clockOffset = 0;

export class Refusal extends Error {
  constructor(body) {
    super(body.message);
    this.code = body.code;
    this.body = body;
    /** The same request may succeed later. */
    this.passing = ["unreachable", "unavailable", "limit_reached"].includes(body.code);
  }
}

export const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export function keepToken(value, lasting = false) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN);
  if (value) (lasting ? localStorage : sessionStorage).setItem(TOKEN, value);
}

/** Seconds since 1970 by the server's clock, which the viewer's may be far from. */
export const now = () => Date.now() / 1000 + clockOffset;

export const sessionPath = (id, rest = "") => `v1/sessions/${encodeURIComponent(id)}${rest}`;

export const serverUrl = () => new URL(".", location.href).href.replace(/\/$/, "");

export async function request(path, { method = "GET", body, type, signal } = {}) {
  const headers = { ...(token() && { Authorization: `Bearer ${token()}` }), ...(type && { "Content-Type": type }) };
  let response;
  try {
    response = await fetch(path, { method, body, headers, signal, cache: "no-store" });
  } catch {
    throw new Refusal({ code: "unreachable", message: "The server cannot be reached." });
  }
  // The header counts whole seconds, so a small difference says nothing.
  const offset = (Date.parse(response.headers.get("Date")) - Date.now()) / 1000 + 0.5;
  if (Number.isFinite(offset)) clockOffset = Math.abs(offset) > 3 ? offset : 0;
  if (response.ok) return response;
  const fallback = { code: "unavailable", message: `The server answered with status ${response.status}.` };
  const refusal = new Refusal(await response.json().catch(() => fallback));
  if (response.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: refusal.message }));
  throw refusal;
}

export const get = async (path, signal) => (await request(path, { signal })).json();

const sending = (method) => async (path, body, signal) => {
  const content = body && { body: JSON.stringify(body), type: "application/json" };
  return (await request(path, { method, signal, ...content })).json();
};

export const post = sending("POST");
export const patch = sending("PATCH");

export async function readAccess() {
  ({ scope } = await get("v1/access", AbortSignal.timeout(10_000)));
}

export const may = (needed) => SCOPES.indexOf(scope) >= SCOPES.indexOf(needed);

/** A plain link could not carry the token. */
export async function download(path, name, signal) {
  const response = await request(path, { signal });
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return response;
}

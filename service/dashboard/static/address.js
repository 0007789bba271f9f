// All that a view shows is in the address: #/?search=… for the fleet, #/sessions/ID?from=…&to=… for a session.

export function readAddress() {
  const [path, query] = location.hash.slice(1).split("?");
  const session = path.match(/^\/sessions\/(.+)/)?.[1].replace(/%3A/gi, ":");
  return { session, query: new URLSearchParams(query) };
}

export const sessionLink = (id) => `#/sessions/${id}`;

let fleetHash = "#/";

/** The fleet as it was last seen, with its search, filter and order. */
export const fleetLink = () => fleetHash;

export const noteFleetLink = () => (fleetHash = location.hash || "#/");

/** Changes the query in place. An empty value removes its key. */
export function amendAddress(changes) {
  const { query } = readAddress();
  for (const [key, value] of Object.entries(changes)) {
    if (value == null || value === "") query.delete(key);
    else query.set(key, value);
  }
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}${query.size ? `?${query}` : ""}`);
  if (!readAddress().session) noteFleetLink();
}

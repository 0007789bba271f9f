// Charts are painted one at a time, with a rest after each round. On a slow device the plots then move less often,
// where otherwise messages would pile up and the page would stop answering.

const waiting = new Set();
const rest = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
let working = false;

async function work() {
  working = true;
  while (waiting.size) {
    await rest(0);
    const start = performance.now();
    for (const paint of [...waiting]) {
      waiting.delete(paint);
      await paint().catch(reportError);
      await rest(0);
    }
    await rest(Math.min(2000, performance.now() - start));
  }
  working = false;
}

/** Asking again before its turn has come adds nothing. */
export function inTurn(paint) {
  waiting.add(paint);
  if (!working) work();
}

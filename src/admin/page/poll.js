// Asks the server again and again. No answer, however wrong, ends that.

const TIMEOUT_MS = 4000;
const RETRY_MS = 1000;

async function fetchJson(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "The server does not answer." : "The server cannot be reached.");
  });
  if (!response.ok) throw new Error(`The last answer was HTTP ${response.status}.`);
  return response.json().catch(() => undefined);
}

export async function poll(path, periodMs, { isValid, show, onFailure = () => {} }) {
  for (;;) {
    let dueAt = performance.now() + periodMs;
    try {
      const answer = await fetchJson(path);
      if (!isValid(answer)) throw new Error("The last answer was not this server's figures.");
      show(answer);
    } catch (error) {
      onFailure(error.message);
      dueAt = performance.now() + RETRY_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, dueAt - performance.now()));
  }
}

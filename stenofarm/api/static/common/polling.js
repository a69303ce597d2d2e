// Repeats a request, but not while the tab is hidden, and less often while it fails.

const FIRST_RETRY_SECONDS = 2;
const LONGEST_RETRY_SECONDS = 30;

/**
 * Runs `step` now, and again after the seconds that it gives. Infinity waits for `wake`.
 * Failures are shown in `trouble`, under `title`, until a step succeeds.
 */
export function poll(step, { signal, trouble, title }) {
  let timer;
  let isDue = true;
  let isRunning = false;
  let failures = 0;

  async function attempt() {
    try {
      const seconds = await step();
      failures = 0;
      trouble.clear();
      return seconds;
    } catch (error) {
      if (signal.aborted) return Infinity;
      trouble.show(title, `${error.message} This page keeps trying.`);
      const backoff = Math.min(FIRST_RETRY_SECONDS * 2 ** failures++, LONGEST_RETRY_SECONDS);
      return Math.max(backoff, error.retryAfter ?? 0);
    }
  }

  async function runIfDue() {
    if (!isDue || isRunning || document.hidden || signal.aborted) return;
    clearTimeout(timer);
    [isDue, isRunning] = [false, true];
    const seconds = await attempt();
    isRunning = false;
    if (isDue) runIfDue();
    else if (seconds < Infinity) timer = setTimeout(wake, seconds * 1000);
  }

  function wake() {
    isDue = true;
    runIfDue();
  }

  document.addEventListener("visibilitychange", runIfDue, { signal });
  // By then the caller has built its page.
  queueMicrotask(runIfDue);
  return { wake };
}

import { defineWebhooks } from "@hooks/core/provider";
import { onTestFinished, vi } from "vitest";
import { acme, signed } from "./acme.mjs";

export const webhooks = (options = {}) => defineWebhooks({ ...acme, ...options });

export const delivery = (event, { secret = acme.secret, url = "http://localhost/" } = {}) =>
  new Request(url, signed(event, secret));

export const deliver = async (endpoint, event, options = {}) =>
  (await endpoint.fetch(delivery(event, options))).status;

export function gate() {
  let open = (_value = undefined) => {};
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export const until = (check) => vi.waitFor(check, { timeout: 45_000, interval: 10 });

/** Collects what reaches `onError`. */
export function errorLog() {
  const entries = [];
  return {
    entries,
    onError: (error, context) => entries.push({ error, ...context }),
    codes: () => entries.map(({ error }) => error?.code ?? error?.message),
  };
}

export function startWorker(inbox, handler, options = {}) {
  const controller = new AbortController();
  const stopped = inbox.work(handler, { pollMs: 20, signal: controller.signal, ...options });
  const stop = () => {
    controller.abort();
    return stopped;
  };
  onTestFinished(stop);
  return stop;
}

/** A store whose holder has stalled: its renewals never arrive. */
export const withoutRenewals = (store) => ({
  ...store,
  async settle(settlements) {
    const results = await store.settle(settlements.filter(({ to }) => to !== "running"));
    return settlements.map(({ to }) => to === "running" || results.shift());
  },
});

// A network with a delay. It has a process of its own, so that a busy side does not lengthen its round trips.
import { startProxy } from "../../core/test/support/proxy.mjs";
import { answerWith } from "./child.mjs";

const proxies = new Map();

answerWith(async ({ url, roundTripMs }) => {
  if (!proxies.has(roundTripMs)) proxies.set(roundTripMs, await startProxy(url, { roundTripMs }));
  const proxy = proxies.get(roundTripMs);
  return { port: new URL(proxy.url).port, roundTrips: proxy.roundTrips };
});

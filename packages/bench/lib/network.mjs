import { startChild } from "./child.mjs";
import { options } from "./measure.mjs";

let network;

function ask(roundTripMs) {
  network ??= startChild("delay-process.mjs");
  return network.ask({ url: options.postgres, roundTripMs });
}

/** The same database, that much further away. */
export async function acrossNetwork(url, roundTripMs) {
  if (!roundTripMs) return url;
  return Object.assign(new URL(url), { port: (await ask(roundTripMs)).port }).href;
}

/** How many round trips have crossed the network with that delay, on all connections. */
export const roundTripsSoFar = async (roundTripMs) => (await ask(roundTripMs)).roundTrips;

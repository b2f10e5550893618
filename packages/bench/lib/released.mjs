import { buildReleased, importFrom } from "../../../scripts/released.mjs";
import { SECRET } from "./events.mjs";

const ENTRIES = [
  "@hooks/core",
  "@hooks/core/node",
  "@hooks/core/postgres",
  "@hooks/core/sqlite",
  "@hooks/bottari",
  "@hooks/finchnode",
];

async function exportsOf(load) {
  const sdk = Object.assign({}, ...(await Promise.all(ENTRIES.map(load))));
  const webhooks = sdk.finchnodeWebhooks({ secret: SECRET });
  return { ...sdk, inboxOn: (store) => sdk.createInbox({ webhooks, store, onError() {} }) };
}

/** This checkout and release 0.1.0, in one form. */
export const current = await exportsOf((entry) => import(entry));
export const released = await exportsOf((entry) => importFrom(buildReleased(), entry));

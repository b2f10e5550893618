import { createInbox, memoryStore } from "@hooks/core";
import { finchnodeWebhooks } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { expect, test } from "vitest";

test("a revocation is handled once, through duplicates and a day's outage", async () => {
  const finchnode = finchnodeSimulator({ duplicateRate: 1 });
  const { now } = finchnode.clock;
  const webhooks = finchnodeWebhooks({ secret: finchnode.secret, now });
  const inbox = createInbox({ webhooks, store: memoryStore({ now }) });

  finchnode.deliverTo(() => new Response(null, { status: 503 }));
  finchnode.revokeConsent(finchnode.grantConsent());
  await finchnode.advance(24 * 3_600_000);
  finchnode.deliverTo(inbox.fetch);
  await finchnode.settle();

  const seen: string[] = [];
  await inbox.drain((event) => seen.push(event.type));
  expect(seen.sort()).toEqual(["consent.granted", "consent.revoked"]);
});

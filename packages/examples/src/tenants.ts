import { type BottariEvent, bottariWebhooks } from "@hooks/bottari";
import { createInbox, type Inbox, type Mirror, type TransactionalStore } from "@hooks/core";

export interface Tenant {
  secret: string;
  /** Made with the tenant's own token, and a `name` that includes the tenant's id. */
  mirror: Mirror<BottariEvent>;
}

/** One endpoint for all tenants, at `/webhooks/bottari/<tenant>`. */
export function tenantInbox<Tx>(
  store: TransactionalStore<Tx>,
  tenants: Map<string, Tenant>,
): Inbox<BottariEvent, Tx> {
  return createInbox({
    store,
    scope: ({ url }) => url.pathname.split("/")[3],
    webhooks: bottariWebhooks({ secret: (scope) => tenants.get(scope ?? "")?.secret }),
  });
}

/** One turn of the loop that drives every mirror. `dueAt` carries over from turn to turn. */
export async function serveTenants<Tx>(
  inbox: Inbox<BottariEvent, Tx>,
  tenants: Map<string, Tenant>,
  dueAt: Map<string, number>,
  onError: (error: unknown, tenant: string) => void,
): Promise<void> {
  await inbox.drain(async (event, { scope = "" }) => {
    await tenants.get(scope)?.mirror.notify(event);
    dueAt.delete(scope);
  });
  for (const [id, { mirror }] of tenants) {
    if ((dueAt.get(id) ?? 0) > Date.now()) continue;
    try {
      dueAt.set(id, (await mirror.sync({ budgetMs: 10_000 })).nextDueAt.getTime());
    } catch (error) {
      // One tenant's revoked token must not hold up the others.
      onError(error, id);
      dueAt.set(id, (await mirror.status()).nextDueAt.getTime());
    }
  }
}

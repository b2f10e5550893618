import { createHash } from "node:crypto";
import { createReceiver, type Endpoint } from "@hooks/core";
import { redisStore } from "@hooks/core/redis";
import { type FinchnodeEvent, finchnodeWebhooks } from "@hooks/finchnode";
import type { Queue } from "bullmq";
import type { Redis } from "ioredis";

export function bullmqReceiver(redis: Redis, queue: Queue<FinchnodeEvent>, secret: string): Endpoint {
  return createReceiver({
    webhooks: finchnodeWebhooks({ secret }),
    store: redisStore(redis),
    handler: (event, { scope }) =>
      queue.add(event.type, event, {
        // BullMQ refuses ids that are integers or hold a colon. A hash is legal, and the same on every retry.
        jobId: `event-${createHash("sha256")
          .update(JSON.stringify([scope, event.id]))
          .digest("hex")}`,
        attempts: 19,
        backoff: { type: "exponential", delay: 1000 },
        // The job's id is the guard if this process dies between adding it and completing the claim.
        removeOnComplete: { age: 2 * 86_400 },
      }),
  });
}

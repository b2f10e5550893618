import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { Server } from "../support";

export interface Sent {
  method: string;
  path: string;
  headers: Record<string, string | string[]>;
  /** A list is sent chunk by chunk, with no Content-Length. */
  body: Buffer | Buffer[];
}

export interface Received {
  status: number;
  headers: Record<string, unknown>;
  body: string;
}

export interface Transport {
  send(sent: Sent): Promise<Received>;
  close(): Promise<unknown>;
}

/** Not `fetch`, which would tidy the headers and choose the chunks. */
export function overHttp({ url, close }: Server): Transport {
  return {
    close,
    send: ({ method, path, headers, body }) =>
      new Promise((resolve, reject) => {
        // A connection each: some servers close one whose body they left unread.
        const agent = new Agent({ keepAlive: true });
        const outgoing = request(url + path, { method, headers, agent }, (response) => {
          const { statusCode: status = 0, headers } = response;
          text(response)
            .then((body) => resolve({ status, headers, body }), reject)
            .finally(() => agent.destroy());
        });
        outgoing.on("error", reject);
        if (!Array.isArray(body)) return void outgoing.end(body);
        (async () => {
          for (const chunk of body) {
            outgoing.write(chunk);
            await sleep(10);
          }
          outgoing.end();
        })();
      }),
  };
}

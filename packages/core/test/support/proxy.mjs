// A network between a client and a server on loopback, with the delay and the faults of a real one.
import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Listens on a port of its own. `url` is `serverUrl` with that port. */
export async function startProxy(serverUrl, { roundTripMs = 0 } = {}) {
  const url = new URL(serverUrl);
  const serverPort = Number(url.port);
  const links = new Set();
  const traps = [];
  let roundTrips = 0;
  let isHung = false;

  // Timers of one length fire in the order in which they were set, so bytes keep their order.
  const travel = (arrive) => (roundTripMs > 0 ? setTimeout(arrive, roundTripMs / 2) : arrive());

  function takeTrap(request) {
    const index = traps.findIndex(({ matches }) => matches(request.toString()));
    return index === -1 ? undefined : traps.splice(index, 1)[0];
  }

  function link(client) {
    const server = connect({ port: serverPort, host: "127.0.0.1", noDelay: true, allowHalfOpen: true });
    let isSilent = isHung;
    let awaitsReply = false;
    let trap;
    const self = {
      silence() {
        isSilent = true;
      },
      cut() {
        links.delete(self);
        client.destroy();
        server.destroy();
      },
    };
    links.add(self);
    const pass = (arrive) => isSilent || travel(() => isSilent || arrive());

    client.on("data", (request) =>
      pass(() => {
        if (!awaitsReply) roundTrips++;
        awaitsReply = true;
        trap ??= takeTrap(request);
        server.write(request);
      }),
    );
    server.on("data", (reply) => {
      awaitsReply = false;
      if (!trap) return pass(() => client.write(reply));
      if (trap.how === "cut") self.cut();
      else self.silence();
      trap.sprung();
    });
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      from.on("error", () => {});
      from.on("end", () => pass(() => to.end()));
      from.on("close", () =>
        pass(() => {
          links.delete(self);
          to.destroySoon();
        }),
      );
    }
  }

  const listener = createServer({ noDelay: true, allowHalfOpen: true }, link).listen(0, "127.0.0.1");
  await once(listener, "listening");
  url.port = listener.address().port;

  function cut() {
    isHung = false;
    for (const each of links) each.cut();
  }

  function halfOpen() {
    for (const each of links) each.silence();
  }

  return {
    url: url.href,
    /** How often a client has spoken after the server did, over all connections. */
    get roundTrips() {
      return roundTrips;
    },
    /** Closes every present connection, half-open ones too. Both ends notice. */
    cut,
    /** Silences the present connections for good. Neither end is told, even if the other closes. */
    halfOpen,
    /** Silences new connections too, until `cut`. */
    hang() {
      isHung = true;
      halfOpen();
    },
    /**
     * Lets the next request that contains `pattern` through and loses its reply, by closing the
     * connection ("cut") or by leaving it half-open ("mute"). Resolves when the reply has been lost.
     */
    loseReplyTo(pattern, how = "cut") {
      const matches = (text) =>
        pattern instanceof RegExp ? text.search(pattern) !== -1 : text.includes(pattern);
      return new Promise((sprung) => traps.push({ matches, how, sprung }));
    },
    close() {
      cut();
      return new Promise((resolve) => listener.close(() => resolve()));
    },
  };
}

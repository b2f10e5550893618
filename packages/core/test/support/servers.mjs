// Throwaway PostgreSQL, PgBouncer and Redis on loopback, from the machine's own binaries.
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  chownSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";

const DEBIAN_POSTGRES = "/usr/lib/postgresql";
const versions = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES).sort((a, b) => b - a) : [];
const folders = [
  ...(process.env.PATH ?? "").split(delimiter),
  ...versions.map((version) => join(DEBIAN_POSTGRES, version, "bin")),
  "/usr/sbin",
];
const find = (program) => folders.map((folder) => join(folder, program)).find(existsSync);

/** Each server's binary, by the Debian package that has it, or `undefined` where it is missing. */
export const installed = {
  postgresql: find("postgres"),
  "redis-server": find("redis-server"),
  pgbouncer: find("pgbouncer"),
};

/** One of the programs that come with the server. */
export const postgresProgram = (name) => join(realpathSync(installed.postgresql), "..", name);

/** PostgreSQL and PgBouncer refuse to run as root. */
function unprivileged() {
  if (process.getuid?.() !== 0) return {};
  const id = (flag) => Number(execFileSync("id", [flag, "nobody"]));
  return { uid: id("-u"), gid: id("-g") };
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

function scratchFolder(user = {}) {
  const folder = mkdtempSync(join(tmpdir(), "hooks-"));
  if (user.uid) chownSync(folder, user.uid, user.gid);
  return folder;
}

async function acceptsConnections(port) {
  const socket = connect(port, "127.0.0.1");
  await once(socket, "connect").finally(() => socket.destroy());
}

async function acceptsQueries(url) {
  const client = new pg.Client(url);
  client.on("error", () => {});
  await client.connect();
  await client.end();
}

async function supervise({ program, args, folder, user, isUp, killSignal }) {
  let child;
  const kill = () => child.kill(killSignal);
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  const server = {
    async start() {
      child = spawn(program, args, { cwd: folder, stdio: "ignore", ...user });
      process.on("exit", kill);
      for (let tries = 0; ; tries++) {
        try {
          return await isUp();
        } catch (error) {
          if (tries === 1200 || !isRunning()) throw new Error(`${program} did not start`, { cause: error });
          await sleep(50);
        }
      }
    },
    /** Ends it with no clean shutdown. `start` then recovers from what is on disk. */
    async crash() {
      process.off("exit", kill);
      if (!isRunning()) return;
      kill();
      await once(child, "exit");
    },
    async stop() {
      await server.crash();
      rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
    },
  };
  await server.start();
  return server;
}

/** Durability is PostgreSQL's default unless `settings` say otherwise. */
export function startPostgres(settings = {}) {
  const init = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale"];
  return startCluster("initdb", init, settings);
}

/** A streaming standby of a server that `startPostgres` gave. */
export function startStandby(primary) {
  return startCluster("pg_basebackup", ["-d", primary.url, "--write-recovery-conf", "--checkpoint=fast"], {});
}

async function startCluster(maker, makerArgs, settings) {
  const user = unprivileged();
  const folder = scratchFolder(user);
  const port = await freePort();
  const program = postgresProgram(maker);
  await promisify(execFile)(program, ["-D", "data", "--no-sync", ...makerArgs], { cwd: folder, ...user });
  const all = { port, listen_addresses: "127.0.0.1", unix_socket_directories: "", ...settings };
  const args = ["-D", "data", ...Object.entries(all).flatMap(([name, value]) => ["-c", `${name}=${value}`])];
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  const isUp = () => acceptsQueries(url);
  // SIGQUIT ends every backend at once, with no checkpoint.
  return {
    url,
    port,
    ...(await supervise({ program: installed.postgresql, args, folder, user, isUp, killSignal: "SIGQUIT" })),
  };
}

export async function startPgBouncer(postgresPort) {
  const user = unprivileged();
  const folder = scratchFolder(user);
  const port = await freePort();
  const config = `[databases]
postgres = host=127.0.0.1 port=${postgresPort} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
max_client_conn = 500
server_round_robin = 1
`;
  writeFileSync(join(folder, "pgbouncer.ini"), config);
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  const isUp = () => acceptsQueries(url);
  const args = ["pgbouncer.ini"];
  return {
    url,
    port,
    ...(await supervise({ program: installed.pgbouncer, args, folder, user, isUp, killSignal: "SIGKILL" })),
  };
}

export async function startRedis(extraArgs = []) {
  const folder = scratchFolder();
  const port = await freePort();
  const args = ["--port", `${port}`, "--bind", "127.0.0.1", "--save", "", ...extraArgs];
  const isUp = () => acceptsConnections(port);
  const server = await supervise({
    program: installed["redis-server"],
    args,
    folder,
    isUp,
    killSignal: "SIGKILL",
  });
  return { url: `redis://127.0.0.1:${port}`, port, ...server };
}

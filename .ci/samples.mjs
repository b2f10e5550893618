// Takes data written by others through the built packages: node .ci/samples.mjs <samples folder>
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { bottariWebhooks } from "@hooks/bottari";
import { signBottari } from "@hooks/bottari/testing";
import {
  finchnodeClient,
  finchnodeEventSchemas,
  finchnodeRecordSchemas,
  finchnodeWebhooks,
} from "@hooks/finchnode";
import { finchnodeEvent, finchnodeSimulator } from "@hooks/finchnode/testing";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { parse as parseYaml } from "yaml";

const folder = process.argv[2];
if (!folder) {
  console.error("Usage: node .ci/samples.mjs <samples folder>");
  process.exit(2);
}
const read = (...path) => readFileSync(join(folder, ...path), "utf8");
const filesIn = (name, pattern) =>
  readdirSync(join(folder, name))
    .filter((file) => pattern.test(file))
    .sort();
// Every client here is given its own `fetch`, so nothing is sent to this address.
const baseUrl = "http://finchnode.test/api/v1";

async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

async function signatureVectors() {
  const { secret, finchnode, bottari } = JSON.parse(read("signatures.json"));
  assert(finchnode.length > 0 && bottari.length > 0, "A provider has no vectors.");
  const vectors = [
    ...finchnode.map((vector) => [finchnodeWebhooks({ secret, now: () => vector.now * 1000 }), vector]),
    ...bottari.map((vector) => [bottariWebhooks({ secret }), vector]),
  ];
  for (const [webhooks, { body, headers }] of vectors) {
    assert.deepEqual(await webhooks.verify({ body: Buffer.from(body), headers }), JSON.parse(body));
    await assert.rejects(webhooks.verify({ body: `${body} `, headers }), { code: "signature_mismatch" });
  }
  return `${vectors.length} signature vectors verify, and fail once altered`;
}

async function sampleEvents() {
  const secret = "whsec_samples";
  const files = filesIn("notion-events", /\.json$/);
  assert.equal(files.length, 25);
  for (const file of files) {
    const text = read("notion-events", file);
    const event = await bottariWebhooks({ secret }).verify(await signBottari(text, { secret }));
    assert(file.startsWith(`${event.type}.`), `${file} was read as ${event.type}.`);
    assert.deepEqual(event, JSON.parse(text), `${file} did not come through whole.`);
  }
  return `${files.length} events parse to their own type`;
}

const clientAnswering = (answer) =>
  finchnodeClient({
    apiKey: "ck_test_samples",
    baseUrl,
    maxRetries: 0,
    fetch: async (url) => answer(new URL(url).pathname),
  });

async function recordedRecords() {
  const snapshot = JSON.parse(read("finchnode", "demo-200-snapshot-consent-partial.json"));
  // Only a snapshot was recorded, so its records and metadata are served again as listings.
  const client = clientAnswering((path) => {
    if (path.endsWith("/records")) return Response.json(snapshot);
    return Response.json({
      data: snapshot.data[path.split("/").at(-1)] ?? [],
      hasMore: false,
      meta: snapshot.meta,
    });
  });
  const upserts = (await collect(client.catchUp({ subjects: [snapshot.id], concurrency: 1 }))).filter(
    ({ type }) => type === "upsert",
  );
  assert(upserts.length > 0);
  assert.deepEqual(
    upserts.map(({ category, record }) => finchnodeRecordSchemas[category].parse(record)),
    snapshot.categories.flatMap((category) => snapshot.data[category]),
  );
  return `${upserts.length} recorded records parse, with no field lost`;
}

async function recordedErrors() {
  const files = filesIn("finchnode", /^demo-4.*\.json$/);
  assert(files.length > 0);
  for (const file of files) {
    const { status, headers, body } = JSON.parse(read("finchnode", file));
    const client = clientAnswering(() => Response.json(body, { status, headers }));
    const error = await collect(client.records({ subject: "u_1", category: "labs" })).catch(
      (thrown) => thrown,
    );
    assert.equal(error.status, status, file);
    if (status === 429) assert(error.code === "rate_limited" && error.retryAt instanceof Date, file);
    else assert.equal(error.details.providerCode, body.error.code, file);
  }
  return `${files.length} recorded errors parse`;
}

/** Checks requests, answers and deliveries against FinchNode's OpenAPI document. */
function contract() {
  const document = parseYaml(read("finchnode", filesIn("finchnode", /^openapi.*\.yaml$/).at(-1)));
  const ajv = addFormats(new Ajv({ strict: false })).addSchema(
    { components: document.components },
    "openapi",
  );
  const resolve = (node) =>
    node?.$ref
      ?.split("/")
      .slice(1)
      .reduce((parent, key) => parent[key], document) ?? node;
  const check = (what, schema, value) => {
    const valid = ajv.validate(schema.$ref ? `openapi${schema.$ref}` : schema, value);
    assert(valid, `${what}: ${ajv.errorsText()}`);
  };
  const checkParameter = (what, { name, schema }, value) =>
    check(`${what} ${name}`, schema, schema.type === "integer" ? Number(value) : value);

  return {
    exchange(url, status, body, { method = "GET", body: sent } = {}) {
      const { pathname, searchParams } = new URL(url);
      const [template, match] =
        Object.keys(document.paths)
          .map((path) => [
            path,
            new RegExp(`^/api/v1${path.replace(/{(\w+)}/g, "(?<$1>[^/]+)")}$`).exec(pathname),
          ])
          .find(([, found]) => found) ?? assert.fail(`${pathname} is not in the document.`);
      const { parameters = [], responses, requestBody } = document.paths[template][method.toLowerCase()];
      if (sent)
        check(`${template} request`, requestBody.content["application/json"].schema, JSON.parse(sent));
      for (const [name, value] of [...Object.entries(match.groups ?? {}), ...searchParams]) {
        const parameter = parameters.map(resolve).find((each) => each.name === name);
        checkParameter(template, parameter ?? assert.fail(`${template} takes no ${name}.`), value);
      }
      const response = resolve(responses[status]) ?? assert.fail(`${template} never answers ${status}.`);
      const { schema } = response.content["application/json"];
      // The document requires a new session's `url`, and also includes a schema that forbids it.
      const { url: sessionUrl, ...session } = body;
      if (schema.allOf) {
        check(`${template} ${status}`, schema.allOf[0], session);
        check(`${template} ${status}`, schema.allOf[1], { url: sessionUrl });
      } else check(`${template} ${status}`, schema, body);
      return `${template} ${status}`;
    },
    delivery(headers, body) {
      const { parameters, requestBody } = document.webhooks.finchnodeEvent.post;
      for (const parameter of parameters) checkParameter(body.type, parameter, headers.get(parameter.name));
      check(body.type, requestBody.content["application/json"].schema, body);
      return body.type;
    },
    eventTypes: document.components.schemas.WebhookEvent.properties.type.enum,
    categories: document.components.schemas.Category.enum,
  };
}

async function simulatorAgainstContract() {
  const { exchange, delivery, eventTypes, categories } = contract();
  assert.deepEqual(Object.keys(finchnodeEventSchemas).sort(), [...eventTypes].sort());
  assert.deepEqual(Object.keys(finchnodeRecordSchemas).sort(), [...categories].sort());
  // Checked afterwards: the client and the simulator would take a thrown assertion for a network fault.
  const exchanges = [];
  const deliveries = [];

  for (const on of [false, true]) {
    const simulator = finchnodeSimulator({
      maxPageSize: 2,
      requestsPerMinute: 300,
      nullSubjects: on,
      tombstonesOnPartialRevocation: on,
      unstableUserPaging: on,
    });
    const { apiKey, clock } = simulator;
    simulator.deliverTo(async (request) => {
      deliveries.push([request.headers, await request.json()]);
      return new Response();
    });
    const fetch = async (url, init = { headers: { authorization: `Bearer ${apiKey}` } }) => {
      const response = await simulator.fetch(url, init);
      exchanges.push([url, response.status, await response.clone().json(), init]);
      return response;
    };
    const client = finchnodeClient({ apiKey, baseUrl, clock, fetch });

    const [whole, expired, deleted] = [
      simulator.grantConsent({ externalId: "user-1" }),
      simulator.grantConsent(),
      simulator.grantConsent({ categories: ["labs"] }),
    ];
    const { subject } = whole;
    const second = simulator.grantConsent({ subject, source: "system-b" });
    await fetch(`${baseUrl}/users/${subject}/records`);
    for (const category of categories) {
      const [first] = ["system-a", "system-a", "system-b"].map((source) =>
        simulator.putRecord({ subject, category, record: { source } }),
      );
      simulator.putRecord({ subject, category, record: { source: "system-a" } });
      simulator.deleteRecord({ subject, category, id: first.id });
    }
    const session = await client.createSession({
      externalId: "user-2",
      categories: ["labs", "vitals"],
      syncMode: "one-time",
      durationDays: 30,
      returnUrl: "https://app.example/",
    });
    const late = simulator.completeSession(session.id, { syncing: true });
    for (const missingCategories of [["labs"], ["labs", "vitals"], []]) {
      await Promise.all([
        client.receipts(late.subject),
        client.receipt(late.receiptId),
        client.session(session.id),
      ]);
      simulator.finishSync({ ...late, missingCategories });
    }
    await client.cancelSession((await client.createSession()).id);
    await collect(client.catchUp());
    await fetch(`${baseUrl}/users/${deleted.subject}/records/vitals`);
    simulator.revokeConsent(second);
    simulator.expireConsent(expired);
    simulator.requestDeletion(deleted);
    for (const category of categories) await collect(client.changes({ subject, category }));
    for (const grant of [whole, second, expired])
      await Promise.all([client.receipt(grant.receiptId), client.session(grant.sessionId)]);
    const paths = [
      "app",
      "users?cursor=wrong",
      "consents/rcpt_NONE",
      `users/${subject}/records`,
      `users/${expired.subject}/records/labs/changes`,
    ];
    for (const path of paths) await fetch(`${baseUrl}/${path}`);
    await fetch(`${baseUrl}/users`, {});
    for (let sent = 0; sent <= 300 && (await fetch(`${baseUrl}/app`)).ok; sent++);
    for (const type of eventTypes) simulator.emit(finchnodeEvent(type));
    await simulator.settle();
  }

  const answered = new Set(exchanges.map((each) => exchange(...each)));
  const statuses = new Set([...answered].map((each) => Number(each.split(" ")[1])));
  assert.deepEqual([...statuses].sort(), [200, 201, 400, 401, 403, 404, 410, 429]);
  assert.equal(
    [...answered].filter((each) => each.endsWith(" 200")).length,
    8,
    "An endpoint went unchecked.",
  );
  assert.deepEqual(new Set(deliveries.map((each) => delivery(...each))), new Set(eventTypes));
  assert.throws(
    () => exchange(`${baseUrl}/users`, 200, { data: [] }),
    /required property/,
    "The validator accepts anything.",
  );
  return `${exchanges.length} answers and ${deliveries.length} events of the simulator fit the OpenAPI document`;
}

for (const step of [
  signatureVectors,
  sampleEvents,
  recordedRecords,
  recordedErrors,
  simulatorAgainstContract,
]) {
  console.log(`ok  ${await step()}`);
}

import Stripe from "stripe";
import { SECRET } from "./events.mjs";

/** The least that a listener can do around Stripe's verifier. A throw ends the process, and so the case. */
export const verifyThen = (store) => (request, response) => {
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", async () => {
    const body = Buffer.concat(chunks);
    await store(Stripe.webhooks.constructEvent(body, request.headers["stripe-signature"], SECRET), body);
    response.end();
  });
};

/** The id's digits are a legal UUID, so that pg-boss drops duplicates too. */
export const sendTo = (boss) => (event) => boss.send("events", event, { id: event.id.slice(4) });

// Writes generated/protocol.d.ts from proto/openrpc.json, for the extension and the web console.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const here = (path) => new URL(path, import.meta.url);
const { info, methods, components } = JSON.parse(
  readFileSync(here("../../../proto/openrpc.json"), "utf8"),
);

const object = (properties, required = Object.keys(properties)) => ({
  type: "object",
  properties,
  required,
});
const paramsOf = ({ params }) =>
  object(
    Object.fromEntries(params.map(({ name, schema }) => [name, schema === true ? {} : schema])),
    params.filter(({ required }) => required).map(({ name }) => name),
  );

const calls = {};
const topics = {};
for (const method of methods) {
  const [resource, verb] = method.name.split("/");
  if (verb === "subscribe") {
    const notification = methods.find(({ name }) => name === `${resource}/event`);
    topics[resource] = object({ params: paramsOf(method), event: notification.params[1].schema });
  } else if (method.result && verb !== "unsubscribe") {
    const { schema } = method.result;
    calls[method.name] = object({
      params: paramsOf(method),
      result: schema === true ? {} : schema,
    });
  }
}

// OpenRPC keeps its schemas where OpenAPI does, so the one's generator reads the other's.
const schemas = { ...components.schemas, Methods: object(calls), Topics: object(topics) };
const types = await openapiTS(
  { openapi: "3.1.0", info, components: { schemas } },
  { rootTypes: true, rootTypesNoSchemaPrefix: true, defaultNonNullable: false },
);
mkdirSync(here("../generated"), { recursive: true });
writeFileSync(here("../generated/protocol.d.ts"), astToString(types));

// Ponder does not start without an API. This one adds nothing to its own routes.

import { Hono } from "hono";

export default new Hono();

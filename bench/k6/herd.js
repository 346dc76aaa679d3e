// Each user opens its connection, sleeps until its turn, and sends one request. Prints the planned start.
import http from "k6/http";
import { sleep } from "k6";

const users = Number(__ENV.USERS);

export const options = {
  scenarios: { herd: { executor: "per-vu-iterations", vus: users, iterations: 1 } },
  discardResponseBodies: true,
  systemTags: [],
};

// k6 has no gate. This runs once all users exist, and leaves them time to connect.
export function setup() {
  return { start: Date.now() + Number(__ENV.LEAD_MS) };
}

export default function ({ start }) {
  http.get(`${__ENV.SINK}/warm`);
  const turn = start + (Number(__ENV.WINDOW_MS) * (__VU - 1)) / users;
  // The clock is cut to whole milliseconds, which would make the sleep too long by half of one on average.
  sleep(Math.max(0, turn - Date.now() - 0.5) / 1000);
  http.get(`${__ENV.SINK}/hit`);
}

export function handleSummary(data) {
  return { stdout: `${data.setup_data.start * 1000}\n` };
}

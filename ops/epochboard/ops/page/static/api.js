// Talking to `epochboard ui`. The token goes in a header, and is kept only once the server has accepted it.

import { here, query } from "./route.js";

export class Problem extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Who acts, and what the board last said about itself. */
export const session = { who: "", fixed: false, status: null };

let token = localStorage.getItem("token") ?? "";

async function request(path, options = {}, using = token) {
  let response, body;
  try {
    const headers = { authorization: `Bearer ${encodeURIComponent(using)}` };
    response = await fetch(`/api/boards${path}`, { ...options, headers });
    body = await response.text();
  } catch {
    throw new Problem("PageAway", "`epochboard ui` does not answer.");
  }
  if (response.ok) return JSON.parse(body);
  const isJson = response.headers.get("content-type") === "application/json";
  const { code, message } = isJson ? JSON.parse(body) : { code: "Failed", message: `${response.status}: ${body}` };
  throw new Problem(code, message);
}

/** Moves a token from the address into storage, if it is the right one. */
export async function takeToken() {
  const { token: offered, ...rest } = here();
  if (offered === undefined) return;
  history.replaceState(null, "", `#${query(rest)}`);
  try {
    await request("", {}, offered);
    localStorage.setItem("token", (token = offered));
  } catch {
    // The token that is kept may still be good, and the next request finds out.
  }
}

addEventListener("storage", () => (token = localStorage.getItem("token") ?? ""));

export const boards = () => request("");
export const look = (view, params = {}) => request(`/${encodeURIComponent(here().board)}/${view}?${query(params)}`);
export const send = (board, act) =>
  request(`/${encodeURIComponent(board)}/acts`, { method: "POST", body: JSON.stringify(act) });

"""A company's own backend, which hears of approvals by webhook and decides them through the HTTP API.

It imports nothing of Epochboard. A rule stands in for its people: it approves refunds of up to 100, and leaves the
rest waiting. Run it with `uvicorn --factory approval_backend:from_environment`, and with `WEBHOOK_SECRET`,
`EPOCHBOARD_API` and `EPOCHBOARD_TOKEN` (an approver's) set. The server's `[notify]` needs `include = ["args"]`.
"""

import os

import httpx
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

LIMIT = 100


def backend(secret: str, api: str, token: str) -> Starlette:
    async def hook(request: Request) -> Response:
        try:
            message = Webhook(secret).verify(await request.body(), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            return Response(status_code=401)
        item = message["data"]
        if (message["type"], item["kind"], item["tool"]) != ("attention.arose", "approval", "refund"):
            return Response(status_code=204)
        if not item["args"] or item["args"]["amount"] > LIMIT:
            return Response(status_code=204)
        async with httpx.AsyncClient(base_url=api, headers={"authorization": f"Bearer {token}"}) as client:
            answer = await client.post(
                f"/v1/boards/{item['board']}/approvals/{item['id']}/approve",
                json={"expect": item["version"], "by": "kim@example.com", "reason": f"at most {LIMIT}"},
            )
        # A webhook may come twice, and `expect` then makes it `Outdated`. For any other failure, ask for it again.
        answered = answer.is_success or answer.json()["code"] == "Outdated"
        return Response(status_code=204 if answered else 503)

    return Starlette(routes=[Route("/hook", hook, methods=["POST"])])


def from_environment() -> Starlette:
    return backend(os.environ["WEBHOOK_SECRET"], os.environ["EPOCHBOARD_API"], os.environ["EPOCHBOARD_TOKEN"])

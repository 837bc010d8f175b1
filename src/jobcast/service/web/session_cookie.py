"""How a browser holds a watch token: as a signed pass in a cookie, which reads that token's jobs and cannot post.

The token itself signs the pass, so every web process accepts it, and a change of token ends it.
"""

import hmac
import secrets
import time

from fastapi import HTTPException, Request, Response

from jobcast.core.durations import HOUR_S
from jobcast.service.web.context import RequestContext

LASTS_S = 12 * HOUR_S
_PASS, _NONCE = "jobcast_watch", "jobcast_form"


def holder_of(request: Request, context: RequestContext) -> str | None:
    holder, expiry, signature = [*request.cookies.get(_PASS, "").split(":"), "", ""][:3]
    is_ours = holder in context.settings.watch.tokens and _is_same(signature, _signature(context, holder, expiry))
    return holder if is_ours and time.time() < int(expiry) else None


def give(request: Request, reply: Response, context: RequestContext, holder: str) -> None:
    expiry = str(round(time.time() + LASTS_S))
    _set(request, reply, context, _PASS, f"{holder}:{expiry}:{_signature(context, holder, expiry)}", LASTS_S)


def withdraw(request: Request, reply: Response, context: RequestContext) -> None:
    _set(request, reply, context, _PASS, "", 0)


def nonce_for(request: Request) -> str:
    """Our forms repeat a cookie, which another site cannot read."""
    known = request.cookies.get(_NONCE, "")
    return known if len(known) == 32 and known.isascii() and known.isalnum() else secrets.token_hex(16)


def remember(request: Request, reply: Response, context: RequestContext, nonce: str) -> None:
    _set(request, reply, context, _NONCE, nonce, None)


def check_form(request: Request, nonce: str) -> None:
    """A neighbouring host could set the cookie, so a browser's own word on where the form was counts too."""
    is_from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (is_from_here and _is_same(nonce, nonce_for(request))):
        raise HTTPException(403, "this form did not come from this site, or cookies are off; open its page again")


def _signature(context: RequestContext, holder: str, expiry: str) -> str:
    key = context.settings.watch.tokens[holder].get_secret_value().encode()
    return hmac.new(key, f"pass:{holder}:{expiry}:{context.user or ''}".encode(errors="replace"), "sha256").hexdigest()


def _is_same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode())


def _set(request: Request, reply: Response, context: RequestContext, name: str, value: str, age_s: int | None) -> None:
    # TLS ends at the proxy, but a browser names its own scheme with each form that it posts.
    is_secure = request.headers.get("origin", "").startswith("https:")
    path = f"{context.settings.path_prefix}/watched"
    reply.set_cookie(name, value, age_s, path=path, secure=is_secure, httponly=True, samesite="lax")

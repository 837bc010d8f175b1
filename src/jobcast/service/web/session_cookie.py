"""How a browser holds a watch token: as a signed session cookie, which reads that token's jobs and cannot post.

The token itself signs it, so every web process accepts it, and a change of token ends it.
"""

import hashlib
import hmac
import secrets

from fastapi import HTTPException, Request, Response
from itsdangerous import TimestampSigner

from jobcast.core.durations import HOUR_S
from jobcast.service.web.context import RequestContext

LASTS_S = 12 * HOUR_S
_SESSION, _NONCE = "jobcast_watch", "jobcast_form"


def holder_of(request: Request, context: RequestContext) -> str | None:
    cookie = request.cookies.get(_SESSION, "")
    holder = cookie.rsplit(".", 2)[0]
    is_valid = holder in context.settings.watch.tokens and _signer(context, holder).validate(cookie, LASTS_S)
    return holder if is_valid else None


def give(request: Request, reply: Response, context: RequestContext, holder: str) -> None:
    _set(request, reply, context, _SESSION, _signer(context, holder).sign(holder).decode(), LASTS_S)


def withdraw(request: Request, reply: Response, context: RequestContext) -> None:
    _set(request, reply, context, _SESSION, "", 0)


def nonce_for(request: Request) -> str:
    """Our forms repeat a cookie, which another site cannot read."""
    known = request.cookies.get(_NONCE, "")
    return known if len(known) == 32 and known.isascii() and known.isalnum() else secrets.token_hex(16)


def remember(request: Request, reply: Response, context: RequestContext, nonce: str) -> None:
    _set(request, reply, context, _NONCE, nonce, None)


def check_form(request: Request, nonce: str) -> None:
    """A neighbouring host could set the cookie, so a browser's own word on where the form was counts too."""
    is_from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (is_from_here and hmac.compare_digest(nonce.encode(errors="replace"), nonce_for(request).encode())):
        raise HTTPException(403, "this form did not come from this site, or cookies are off; open its page again")


def _signer(context: RequestContext, holder: str) -> TimestampSigner:
    token = context.settings.watch.tokens[holder].get_secret_value()
    return TimestampSigner(token, salt=f"session of {context.user or ''}", digest_method=hashlib.sha256)


def _set(request: Request, reply: Response, context: RequestContext, name: str, value: str, age_s: int | None) -> None:
    # TLS ends at the proxy, but a browser names its own scheme with each form that it posts.
    is_secure = request.headers.get("origin", "").startswith("https:")
    path = f"{context.settings.path_prefix}/watched"
    reply.set_cookie(name, value, age_s, path=path, secure=is_secure, httponly=True, samesite="lax")

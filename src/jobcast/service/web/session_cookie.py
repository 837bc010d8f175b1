"""How a browser holds a watch token: as a session cookie, which reads that token's jobs and cannot post.

The database lists the sessions, so signing out ends one in every web process, and for every copy of its cookie. It
holds only digests that are keyed with the token, so a change of token ends them too.
"""

import hmac
import secrets
import time

import sqlalchemy as sa
from fastapi import HTTPException, Request, Response

from jobcast.core.durations import HOUR_S
from jobcast.service.web.context import RequestContext
from jobcast.store.tables import watch_sessions

LASTS_S = 12 * HOUR_S
_SESSION, _NONCE = "jobcast_watch", "jobcast_form"


def holder_of(request: Request, context: RequestContext) -> str | None:
    cookie = request.cookies.get(_SESSION, "")
    query = sa.select(watch_sessions.c.expires_at).filter_by(digest=_digest(context, cookie))
    with context.store.database.reading() as connection:
        return cookie.rpartition(".")[0] if (connection.scalar(query) or 0) > time.time() else None


def switch(request: Request, reply: Response, context: RequestContext, holder: str | None) -> None:
    """End the browser's session, and begin one for the holder, if there is one."""
    cookie, now, columns = f"{holder}.{secrets.token_hex(16)}" if holder else "", time.time(), watch_sessions.c
    is_own = columns.digest == _digest(context, request.cookies.get(_SESSION, ""))
    with context.store.database.writing() as connection:
        connection.execute(watch_sessions.delete().where(is_own | (columns.expires_at < now)))
        if holder:
            connection.execute(
                watch_sessions.insert().values(digest=_digest(context, cookie), expires_at=now + LASTS_S)
            )
    _set(request, reply, context, _SESSION, cookie, LASTS_S if holder else 0)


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


def _digest(context: RequestContext, cookie: str) -> str:
    if (token := context.settings.watch.tokens.get(cookie.rpartition(".")[0])) is None:
        return ""
    message = f"{cookie}\n{context.user or ''}".encode(errors="replace")
    return hmac.digest(token.get_secret_value().encode(), message, "sha256").hex()


def _set(request: Request, reply: Response, context: RequestContext, name: str, value: str, age_s: int | None) -> None:
    # TLS ends at the proxy, but a browser names its own scheme with each form that it posts.
    is_secure = request.headers.get("origin", "").startswith("https:")
    path = f"{context.settings.path_prefix}/watched"
    reply.set_cookie(name, value, age_s, path=path, secure=is_secure, httponly=True, samesite="lax")

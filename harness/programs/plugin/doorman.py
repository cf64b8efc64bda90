"""A middleware for `--middleware` that lets in only those who know the word."""

from starlette.responses import Response

WORD = "open-sesame"


async def check(request, call_next):
    return await call_next(request) if request.headers.get("authorization") == f"Bearer {WORD}" else Response(None, 403)

"""What a holder attaches to a task. A link is stored and never fetched."""

import hashlib
import re

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.features.tasks.rows import LockedTask

MAX_CONTENT_BYTES = 65_536
MAX_ARTIFACTS = 50
_LINK = re.compile(r"(?!javascript|file|data)[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


async def add(task: LockedTask, name: str, content: str | None, url: str | None) -> Json:
    """Nothing is overwritten, since a receipt may name it. A repeat of the latest one of its name adds nothing."""
    if (content is None) == (url is None):
        raise invalid("An artifact has either content or a url.", "Give exactly one of them.")
    if url is not None and not _LINK.fullmatch(url):
        raise invalid("url is not a link that others can open.", "Give one such as https://example.com/pull/7.")
    if len((content or "").encode()) > MAX_CONTENT_BYTES:
        raise Failure(
            Code.TOO_LARGE, f"content is over {MAX_CONTENT_BYTES:,} bytes.", "Store it elsewhere and give a url."
        )
    digest, existing = sha256(url or content or ""), await summaries(task)
    added = {"name": name, "sha256": digest} | ({"url": url} if url else {})
    if [each for each in existing if each["name"] == name][-1:] != [added]:
        if len(existing) >= MAX_ARTIFACTS:
            raise Failure(
                Code.TOO_LARGE, f"The task has {MAX_ARTIFACTS} artifacts.", "Link to the rest in your summary."
            )
        await task.transaction.fetch(
            "insert into task_artifact values ($1, $2, $3, $4, $5, $6, $7, $8)",
            *task.key,
            len(existing) + 1,
            name,
            content,
            url,
            digest,
            task.caller.actor,
        )
        await task.change("holder = holder", event="attached", note=name)
    return {"task_id": task.row["id"], **added}


async def summaries(task: LockedTask) -> list[Json]:
    rows = await task.transaction.fetch(
        "select name, sha256, url from task_artifact where tenant_id = $1 and task_id = $2 order by number", *task.key
    )
    return [{name: value for name, value in row.items() if value is not None} for row in rows]

"""From a credential to a Caller, or to the reason why not."""

import asyncio
from collections.abc import Sequence
from math import inf
from uuid import UUID

from app.aio.background import detach
from app.aio.batch import Batcher
from app.aio.fair_semaphore import FairSemaphore
from app.core.errors import Code, Failure, Owner, Unauthenticated
from app.core.events import Events
from app.core.model import Caller, Scope
from app.identity import bearer, memberships
from app.identity.cache import Cache
from app.identity.credential_status import CredentialStatus
from app.identity.person import Person, PersonVerifier, scopes_in
from app.store import tokens
from app.store.control import Control
from app.store.feed import Feed

# Unknown tokens share one query this often, so a flood of guesses cannot load the database or lock anyone out.
_LOOKUP_PAUSE = 0.02
# Likewise, a JWT that leads nowhere is looked up only this often.
_JWT_PAUSE = 0.5
_UNKNOWN = (
    "This gateway does not know the token. It is mistyped, was made for another gateway, or was "
    "revoked when its member or tenant was removed. Ask for a new one."
)


class Authenticator:
    def __init__(self, control: Control, feed: Feed, events: Events, jwts: PersonVerifier | None = None) -> None:
        self._control = control
        self._jwts = jwts
        self._cache = Cache(control, feed, events)
        self._lookups = Batcher(self._look_up, pause=_LOOKUP_PAUSE)
        self._resolving: dict[bytes, asyncio.Task[CredentialStatus | Unauthenticated]] = {}
        self._resolvers = FairSemaphore(total=2, each=1)
        self._used: set[str] = set()

    async def authenticate(self, header: str | None) -> Caller:
        scheme, token = bearer.split(header)
        digest = tokens.digest(token)
        status = self._cache.get(digest) if scheme == "bearer" else None
        if status is None and self._jwts and bearer.is_jwt(scheme, token):
            status = await self._verify(self._jwts, token, digest)
        elif status is None or not status.is_bearer:
            bearer.check_token(scheme, token)
            status = await self.status(digest)
        caller = status.admitted()
        self._used.add(caller.credential)
        return caller

    async def status(self, digest: bytes) -> CredentialStatus:
        """Of the stored token, grant or client secret that has this digest."""
        found = self._cache.get(digest) or (await self._lookups.submit(digest)).get(digest)
        if isinstance(found, CredentialStatus):
            return found
        raise Unauthenticated("unknown", _UNKNOWN, owner=found)

    async def member(
        self,
        member_id: UUID,
        credential: str,
        narrowed: frozenset[Scope] = frozenset(),
        expires_at: float = inf,
        *,
        is_agent: bool = False,
    ) -> CredentialStatus:
        """Of somebody whom an identity provider has vouched for."""
        row = await self._control.row("select * from member where id = $1", member_id)
        tenant = (await self._cache.tenants([row["tenant_id"]])).get(row["tenant_id"]) if row else None
        if row is None or tenant is None:
            raise Unauthenticated("not_a_member", "The member was removed. Ask an admin.", status=403)
        return CredentialStatus.of_member(row, tenant, credential, narrowed, expires_at, is_agent)

    async def tidy(self) -> None:
        self._cache.sweep()
        used, self._used = self._used, set()
        if used:
            await tokens.mark_used(self._control, used)

    async def _look_up(self, digests: Sequence[bytes]) -> dict[bytes, CredentialStatus | Owner]:
        read_at = self._cache.version
        rows = await tokens.look_up(self._control, digests)
        tenants = await self._cache.tenants({row["tenant_id"] for row in rows})
        found = {
            row["digest"]: CredentialStatus.of_token(row, tenants[row["tenant_id"]])
            for row in rows
            if row["tenant_id"] in tenants
        }
        for digest, status in found.items():
            self._cache.keep(digest, status, read_at)
        unknown = [digest for digest in digests if digest not in found]
        return {**found, **(await tokens.former_owners(self._control, unknown) if unknown else {})}

    async def _verify(self, jwts: PersonVerifier, token: str, digest: bytes) -> CredentialStatus:
        if digest not in self._resolving:
            claims = await jwts.claims(token)
            if digest not in self._resolving:
                person, scopes = jwts.person(claims), scopes_in(claims)
                self._resolving[digest] = detach(self._resolve(digest, person, scopes, claims["exp"]))
        outcome = await asyncio.shield(self._resolving[digest])
        if isinstance(outcome, Unauthenticated):
            raise outcome.with_traceback(None)
        return outcome

    async def _resolve(
        self, digest: bytes, person: Person, scopes: frozenset[Scope], expires_at: float
    ) -> CredentialStatus | Unauthenticated:
        try:
            async with self._resolvers.take(person.subject):
                read_at = self._cache.version
                membership = memberships.the_only(await memberships.find(self._control, person), person)
                member_id = await memberships.enter(self._control, person, membership)
                credential = f"jwt:{person.subject}"[:200]
                status = await self.member(member_id, credential, scopes, expires_at, is_agent=person.is_service)
            self._cache.keep(digest, status, read_at)
        except Unauthenticated as refused:
            refused.owner = refused.owner or Owner(actor=person.name[:200], credential=f"jwt:{person.subject}"[:200])
            return refused
        except Failure as failure:
            if failure.code is Code.BUSY:
                raise
            return Unauthenticated("malformed", f"The JWT's claims cannot be used. {failure}")
        finally:
            asyncio.get_running_loop().call_later(_JWT_PAUSE, self._resolving.pop, digest)
        return status


async def authenticate_once(control: Control, token: str) -> Caller:
    """For a command, which has no change feed and so keeps nothing."""
    events = Events()
    try:
        return await Authenticator(control, Feed(control, events), events).authenticate(f"Bearer {token}")
    except Unauthenticated as refused:
        raise Failure(Code.FORBIDDEN, "The token was refused.", refused.message) from None
